// The Conformer on each backend, long recordings, the report, shards, TextGrid and SRT.
// python/tests/test_parakeet.py holds the CPU's Parakeet to transformers.
#include "treadle/model/corpus.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "tests/speech/recordings.h"
#include "tests/support/backends.h"
#include "tests/support/command.h"
#include "tests/support/tensors.h"
#include "treadle/api/open.h"
#include "treadle/base/check.h"
#include "treadle/base/text.h"
#include "treadle/io/alignment_writer.h"
#include "treadle/io/input_file.h"
#include "treadle/io/words.h"
#include "treadle/model/conformer.h"

namespace treadle::testing {
namespace {

Values Encode(Backend& backend, const nn::ConformerOptions& options, DType dtype,
              const nn::Packing& packing) {
  nn::Parameters parameters(backend, {.dtype = dtype});
  const auto encoder = nn::MakeConformer(parameters, options);
  const Values features = Random(1).Normal(int64_t{packing.rows()} * options.features, 1);
  nn::Tape tape(parameters);
  const nn::Variable input =
      tape.Input(ViewOf(features.data(), {packing.rows(), options.features}));
  return ToVector<double>(backend, encoder->Forward(tape, {input, packing}).rows.value);
}

class ConformerTest : public BackendTest {};
TREADLE_ON_EVERY_BACKEND(ConformerTest);

TEST_P(ConformerTest, AgreesWithTheCpuInFloat32) {
  const auto cpu = OpenBackend();
  const nn::Packing packing = {75, 1, 0, 290, 40};
  for (const nn::ConformerOptions& options :
       {nn::ConformerOptions{8, 16, 2, 2, 24, 9, 3, 4, 8}, {5, 9, 1, 3, 7, 3, 5, 2, 3}}) {
    const Values expected = Encode(*cpu, options, DType::kFloat32, packing);
    EXPECT_TRUE(Near(Encode(backend(), options, DType::kFloat32, packing), expected, 1e-4));
    EXPECT_TRUE(Near(Encode(backend(), options, DType::kBFloat16, packing), expected, 0.15));
  }
}

// The stored model knows three words, each a tone of its own.
class Tones : public ::testing::Test {
 protected:
  static std::string RandomWords(unsigned seed, int count) {
    Random random(seed);
    std::string words;
    for (int word = 0; std::ssize(words) < count;)
      words += "abc"[word = (word + random.Int(1, 2)) % 3];
    return words;
  }

  static std::string Spaced(std::string_view words) {
    std::string text;
    for (const char word : words) text += {word, ' '};
    return text;
  }

  ManifestRow Row(std::string_view said, std::string_view written) {
    samples_ = Tune(said);
    return {.text = Spaced(written), .samples = samples_};
  }

  Review ReviewOf(const ManifestRow& row) const {
    Review review;
    ReviewCorpus(model_, {&row, 1}, {},
                 [&](const ManifestRow&, const Review& one) { review = one; });
    return review;
  }

  Finished Run(std::string_view command) const {
    return folder_.Run(
        fmt::format("treadle {} --model $DATA/speech/version-1 --device cpu", command));
  }

  void WriteCorpus() const {
    WriteAudio(folder_.Path("x.wav"), Tune("cbac"), 16000);
    folder_.Write("m.jsonl", R"({"id": "good", "audio_filepath": "x.wav", "text": "c b a c"}
{"id": "a/wrong", "audio_filepath": "x.wav", "text": "c b a b"}
{"id": "short", "audio_filepath": "x.wav", "text": "c"}
)");
  }

  std::unique_ptr<Backend> backend_ = OpenBackend();
  SpeechModel model_ = LoadModel(*backend_, TREADLE_TEST_DATA "/speech/version-1");
  std::vector<float> samples_;
  TempFolder folder_;
};

Values LabelFrames(const Alignment& alignment) {
  Values frames;
  for (const AlignedArc& arc : alignment.arcs) {
    if (arc.advances) frames.push_back(arc.frame);
  }
  return frames;
}

TEST_F(Tones, ALongRecordingAlignsAsOnItsWholeLattice) {
  const std::string said = RandomWords(1, 560);
  const std::string faulty =
      said.substr(0, 150) + said.substr(190, 260) + RandomWords(2, 60) + said.substr(450);
  for (const char* topology : {"rnnt", "target-robust"}) {
    LossOptions loss = {.blank = model_.loss.blank, .topology = topology};
    if (loss.topology != "rnnt") loss.skip_frame_penalty = loss.skip_token_penalty = -4;
    model_.SetLoss(loss);
    for (const std::string& written : {said, faulty}) {
      SCOPED_TRACE(fmt::format("{} of {} words", topology, written.size()));
      const ManifestRow row = Row(said, written);
      const nn::JointBatch batch = PrepareBatch(model_, {&row, 1});
      ASSERT_GT(batch.encoder.rows() * batch.predictor.rows(), 1 << 22);
      const Alignment whole = Loss(loss).Align(*backend_, batch.joint(), batch.transcripts())[0];
      const Alignment pieces = ReviewOf(row).alignment;
      EXPECT_NEAR(pieces.cost, whole.cost, 1e-2);
      EXPECT_NEAR(pieces.loss, whole.loss, written == said ? 0.1 : 0.1 * whole.loss);
      EXPECT_TRUE(Near(LabelFrames(pieces), LabelFrames(whole)));
    }
  }
}

TEST_F(Tones, ALongTranscriptOfSomethingElseGetsAPathWithNoConfidence) {
  const Review review = ReviewOf(Row(RandomWords(1, 700), std::string(700, 'a')));
  ASSERT_EQ(LabelFrames(review.alignment).size(), 1399U);
  int frame = 0;
  for (const AlignedArc& arc : review.alignment.arcs) {
    ASSERT_EQ(arc.frame, std::exchange(frame, frame + arc.frames));
    ASSERT_TRUE(arc.frame >= 1000 || arc.confidence == 0) << arc.frame;
  }
  EXPECT_GT(review.misfit, 1);
}

TEST_F(Tones, WindowsChangeNothingInATrainedEncoder) {
  const std::vector<Tensor> features = {model_.Features(Row(RandomWords(1, 700), "")),
                                        model_.Features(Row("abc", ""))};
  const auto encode = [&](bool training) {  // A tape that trains takes sequences whole.
    nn::Tape tape(*model_.parameters, {.training = training});
    const nn::Sequences x = model_.network->Encode(tape, ToDevice(tape, PackFeatures(features)));
    return ToVector<double>(*backend_, x.rows.value);
  };
  EXPECT_TRUE(Near(encode(false), encode(true), 1e-5));
}

TEST_F(Tones, ALongHeatMapIsDrawnInABandThatKeepsTheLoss) {
  const std::string said = RandomWords(1, 560);
  WriteAudio(folder_.Path("x.wav"), Tune(said), 16000);
  const ManifestRow row = {.audio = {folder_.Path("x.wav")}, .text = Spaced(said)};
  const nn::JointBatch batch = PrepareBatch(model_, {&row, 1});
  const Loss loss(model_.loss);
  EXPECT_LT(BandIfLong(model_, loss, batch).value_or(OwnedBand{.width = 1000}).width, 100);
  const Alignment whole = loss.Align(*backend_, batch.joint(), batch.transcripts())[0];
  EXPECT_PRED2(Contains, Run(fmt::format("draw heatmap --audio x.wav --text '{}'", *row.text)).out,
               fmt::format("loss {:.2f}, best path's cost {:.2f}", whole.loss, whole.cost));
}

TEST_F(Tones, ALongRowIsNotPaddedWithManyShortOnes) {
  const std::vector<float> brief = Tune("a");
  std::vector<ManifestRow> rows(20, {.text = "a", .samples = brief});
  rows.push_back(Row(RandomWords(1, 100), "a"));
  std::vector<int64_t> batches;
  ScoreCorpus(model_, rows, {.on_progress = [&](int64_t count) { batches.push_back(count); }},
              [](const ManifestRow&, double) {});
  EXPECT_EQ(batches, std::vector<int64_t>({20, 1}));
}

TEST_F(Tones, TheReportRanksRowsAndNamesSuspects) {
  WriteCorpus();
  const Finished outcome = Run("align --manifest m.jsonl --report r.tsv");
  EXPECT_EQ(outcome.out, Run("align --manifest m.jsonl").out) << outcome.err;
  const std::string report = folder_.Read("r.tsv");
  const auto lines = Lines(report);
  ASSERT_EQ(lines.size(), 3U);
  EXPECT_TRUE(lines[0].starts_with("short\t") && Contains(lines[0], "[] heard as [")) << report;
  EXPECT_TRUE(lines[1].starts_with("a/wrong\t") && lines[1].ends_with("[b] heard as [c]"))
      << report;
  EXPECT_TRUE(lines[2].starts_with("good\t0.000\t") && lines[2].ends_with("\t4\t0")) << report;
  for (const char* clash : {"--report m.jsonl", "--report -", "--report r.tsv -o ./r.tsv"}) {
    EXPECT_EQ(Run(fmt::format("align --manifest m.jsonl {}", clash)).status, 2) << clash;
  }
}

TEST_F(Tones, ShardsShareOutTheRows) {
  WriteCorpus();
  EXPECT_EQ(Run("transcribe --manifest m.jsonl --shard 0/2").out,
            "good\tc b a c\nshort\tc b a c\n");
  EXPECT_EQ(Run("transcribe --manifest m.jsonl --shard 1/2").out, "a/wrong\tc b a c\n");
  EXPECT_EQ(Run("align --manifest m.jsonl --shard 4/5 -o none.tsv").status, 0);
  EXPECT_EQ(folder_.Read("none.tsv"), "");
  for (const char* shard : {"2/2", "1", "-1/2", "0/0", "a/b"}) {
    EXPECT_EQ(Run(fmt::format("loss --manifest m.jsonl --shard={}", shard)).status, 2) << shard;
  }
}

TEST_F(Tones, EachUtteranceGetsAFileOfItsOwn) {
  WriteCorpus();
  EXPECT_EQ(Run("align --manifest m.jsonl -o all.srt").status, 2);
  EXPECT_EQ(Run("align --manifest m.jsonl --format textgrid -o grids").status, 0);
  EXPECT_EQ(folder_.Run("ls grids").out, "a%2Fwrong.TextGrid\ngood.TextGrid\nshort.TextGrid\n");
  folder_.Write("x.txt",
                "\xEF\xBB\xBF"
                "c b\r\n\r\na\tc\r\n");
  EXPECT_EQ(Run("align --audio x.wav --text-file x.txt -o x.TextGrid").status, 0);
  EXPECT_EQ(folder_.Read("x.TextGrid"), folder_.Read("grids/good.TextGrid"));
}

TEST_F(Tones, WordsAndSuspectsAreAsWritten) {
  WriteCorpus();
  const std::string command = "align --audio x.wav --text '“c b—a” (b);' --format srt";
  EXPECT_PRED2(Contains, Run(command + " --report r.tsv").out, "\n“c b—a” (b);\n");
  EXPECT_TRUE(folder_.Read("r.tsv").ends_with("[(b);] heard as [c]\n")) << folder_.Read("r.tsv");
  const std::vector<float> samples = Tune("cbac");
  EXPECT_EQ(ReviewOf({.text = "b/b/a/b", .samples = samples}).suspects.size(), 1U);
}

TEST_F(Tones, TimesCountFromTheStartOfTheFile) {
  std::vector<float> samples(1600000);
  std::ranges::copy(Tune("cb"), std::back_inserter(samples));
  WriteAudio(folder_.Path("x.wav"), samples, 16000);
  folder_.Write("m.jsonl", R"({"audio_filepath": "x.wav", "offset": 100, "text": "c a"})");
  for (const auto& [flags, time] : {std::pair("--format tsv", "\t100."),
                                    {"--format ctm", "x 1 100."},
                                    {"--format jsonl", R"("start":100)"},
                                    {"--format srt", "\n00:01:40,"},
                                    {"--format textgrid", "xmin = 100"},
                                    {"-o x.tsv --report -", "\t100."}}) {
    EXPECT_PRED2(Contains, Run(fmt::format("align --manifest m.jsonl {}", flags)).out, time);
  }
}

TEST_F(Tones, ARowWithNoPathIsNamedAndOnlyJsonHasIt) {
  WriteAudio(folder_.Path("x.wav"), Tune("a"), 16000);
  for (const int status : {1, 0}) {
    const std::string command =
        fmt::format("align --audio x.wav --text '{}' --topology modified {}",
                    Spaced(RandomWords(1, 99)), status == 0 ? "--zero-infinity" : "");
    const Finished outcome = Run(command + " -o x.jsonl");
    EXPECT_EQ(outcome.status, status);
    EXPECT_PRED2(Contains, outcome.err, "it has no path");
    EXPECT_PRED2(Contains, folder_.Read("x.jsonl"), R"("aligned":false,"cost":null,"loss":null)");
    Run(command + " -o x.srt");
    Run(command + " --format srt -o cues/");
    EXPECT_EQ(folder_.Run("find . -name '*.srt'").out, "");
  }
}

// The words of a text, each with its labels' names in brackets.
std::string Placed(std::unique_ptr<Tokenizer> tokenizer, const std::string& text) {
  const SpeechModel model = {.tokenizer = std::move(tokenizer)};
  Alignment path;
  for (const int label : model.Labels({.text = text}, {.tokens = 1000, .blank = 999})) {
    path.arcs.push_back({.unit = label, .advances = true, .emits = true});
  }
  const Segments cut =
      Segmenter(model.tokenizer->tokens()).Cut(path, model.Written({.text = text}));
  std::string placed;
  for (const Segment& word : cut.words) {
    placed += (word.spaced && !placed.empty() ? " " : "") + word.text + "[";
    for (int at = 0; at < word.labels; ++at) placed += cut.tokens[word.position + at].text;
    placed += "]";
  }
  return placed;
}

std::unique_ptr<Tokenizer> Pieces() {
  return JsonTokenizer(ReadFile(TREADLE_TEST_DATA "/speech/parakeet/tokenizer.json"), "");
}

TEST(WrittenWords, KeepTheirTextAndGetTheirOwnLabels) {
  EXPECT_EQ(Placed(Pieces(), "“ten.” of—the & « fit » XYs"),
            "“ten.”[▁ten] of—[▁of]the &[▁the] « fit »[▁fit] XYs[<unk>s]");
  EXPECT_EQ(Placed(Pieces(), "你好a語 cafe\u0301"),
            "你好[<unk>]a[a]語[<unk>] cafe\u0301[▁cafe<unk>]");
  const std::string digits = ReadFile(TREADLE_TEST_DATA "/speech/digits.model");
  EXPECT_EQ(Placed(SentencePieceTokenizer(digits, ""), "(five)—one"), "(five)—[▁five]one[one]");
  EXPECT_EQ(Placed(CharacterTokenizer({" ", "'", "a", "你", "好", "。"}), "a’a; 你，「好」。"),
            "a’a;[a'a] 你，[你]「好」。[好。]");
}

TEST(WrittenWords, JoinUpToTheText) {
  const std::vector<std::string> parts = {" ten",   " of ",   "a",     "語", "X",
                                          "“",      "”",      "—",     " (", "…",
                                          "\uFB01", "\u0301", "<pad>", "’",  " & "};
  Random random(1);
  for (int round = 0; round < 200; ++round) {
    std::string text = "”a";
    for (int part = 0; part < 8; ++part) text += parts[random.Int(0, 14)];
    std::string placed = Placed(Pieces(), text);
    for (size_t at = 0; (at = placed.find('[')) != std::string::npos;) {
      placed.erase(at, placed.find(']') + 1 - at);
    }
    EXPECT_EQ(placed, Respaced(text));
  }
}

std::string Written(AlignmentFormat format) {
  Alignment path;
  for (int unit = 0; const int frame : {1, 1, 3, 40000}) {
    path.arcs.push_back(
        {.frame = frame, .frames = 4, .unit = unit++, .advances = true, .emits = true});
  }
  const TokenTable tokens = {"▁Mr.", "▁<i>", "▁\"Roe\".", "▁Go"};
  return AlignmentWriter({format, false, tokens, 0.1}).Format("x", path);
}

TEST(Subtitles, ALateFullStopDoesNotLengthenItsWord) {
  const Alignment path = {.arcs = {{.frames = 2, .unit = 0, .advances = true, .emits = true},
                                   {.frame = 30, .unit = 1, .advances = true, .emits = true}}};
  EXPECT_EQ(AlignmentWriter({AlignmentFormat::kSrt, true, {"▁Go", "."}, 0.1}).Format("x", path),
            "1\n00:00:00,000 --> 00:00:00,200\nGo.\n\n");
}

TEST(Subtitles, IntervalsNeverOverlapAndTextStaysText) {
  EXPECT_EQ(Written(AlignmentFormat::kSrt),
            "1\n00:00:00,100 --> 00:00:01,100\nMr. <\u2060i> \"Roe\".\n\n"
            "2\n01:06:40,000 --> 01:06:40,400\nGo\n\n");
  std::string grid = Written(AlignmentFormat::kTextGrid);
  std::erase_if(grid, [](char letter) { return letter == ' ' || letter == '\n'; });
  EXPECT_PRED2(Contains, grid,
               R"(name="words"xmin=0xmax=4000.4intervals:size=6intervals[1]:xmin=0xmax=0.1text="")"
               R"(intervals[2]:xmin=0.1xmax=0.2text="Mr."intervals[3]:xmin=0.2xmax=0.3text="<i>")"
               R"(intervals[4]:xmin=0.3xmax=0.7text="""Roe"".")");
}

}  // namespace
}  // namespace treadle::testing
