// Searching, held to the loss; and training, checkpoints and the commands, as a user runs them.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "tests/speech/recordings.h"
#include "tests/support/backends.h"
#include "tests/support/command.h"
#include "tests/support/tensors.h"
#include "treadle/api/open.h"
#include "treadle/base/check.h"
#include "treadle/base/text.h"
#include "treadle/model/train.h"

namespace treadle::testing {
namespace {

using Labels = std::vector<int>;
using enum OutputKind;

constexpr int kFeatures = 4;

// An untrained model with the labels 0 and 1, whose outputs are far from uniform.
SpeechModel RandomModel(Backend& backend, LossOptions loss, unsigned seed) {
  const Topology topology = MakeTopology(loss);
  loss.blank = 2 + MakeVocabulary(topology, 100, -1).big_blanks;
  const int outputs = *loss.blank + 1 + topology.durations;
  SpeechModel model = {.loss = loss, .max_symbols = 3};
  model.parameters = std::make_shared<nn::Parameters>(
      backend, nn::ParameterOptions{.dtype = DType::kFloat32, .seed = seed});
  const auto kind = topology.frame_rows ? nn::PredictorKind::kNone : nn::PredictorKind::kLstm;
  model.network = std::make_shared<nn::Transducer>(
      *model.parameters, nn::TransducerOptions{{.features = kFeatures, .width = 8, .layers = 0},
                                               {.kind = kind, .width = 8},
                                               {outputs, 8, Activation::kTanh}});
  const Values weight = Random(seed).Normal(int64_t{outputs} * 8, 1);
  model.parameters->Set("joint.out.weight", ViewOf(weight.data(), {outputs, 8}));
  return model;
}

Tensor RandomFeatures(Random& random, int frames) {
  Tensor features = HostTensor({frames, kFeatures}, DType::kFloat32);
  std::ranges::copy(random.Normal(features.elements(), 2), features.as<float>());
  return features;
}

// Minus the loss of each transcript.
Values LogProbabilities(const SpeechModel& model, const Tensor& features,
                        const std::vector<Labels>& transcripts) {
  nn::Tape tape(*model.parameters);
  const nn::Sequences batch = PackFeatures(std::vector(transcripts.size(), features));
  const nn::Variable losses =
      model.network->Losses(tape, Loss(model.loss), ToDevice(tape, batch), transcripts);
  Values values = ToVector<double>(model.backend(), losses.value);
  for (double& value : values) value = -value;
  return values;
}

std::vector<Labels> AllTranscripts(size_t longest) {
  std::vector<Labels> all = {{}};
  for (size_t at = 0; all[at].size() < longest; ++at) {
    for (const int label : {0, 1}) all.emplace_back(Labels(all[at])).push_back(label);
  }
  return all;
}

// Pauses after each label, changes state for free, and has other blanks after the last label.
Topology OddTemplate() {
  return {.steps = {{"wait", 1, 0, {{kBlank}}, -0.5, kNotLastPosition},
                    {"say", 1, 1, {{kLabel}}, 0, kNewLabel, 0, 1},
                    {"pause", 1, 0, {}, -0.1, kAlways, 1, 0},
                    {"close", 0, 0, {}, 0, kLastPosition, 0, 2},
                    {"rest", 1, 0, {{kBlank}}, 0, kAlways, 2, 2}},
          .states = {{"main"}, {"said", false}, {"over"}}};
}

std::vector<LossOptions> Searchable() {
  return {{},
          {.hat = true},
          {.topology = "modified"},
          {.topology = "constrained"},
          {.topology = "ctc"},
          {.topology = "multi-blank", .big_blank_durations = {{2, 3}}, .sigma = 0.05},
          {.topology = "tdt", .durations = {{0, 1, 2}}},
          {.topology = "tdt", .durations = {{1, 3}}},
          {.topology_template = OddTemplate()}};
}

class SearchTest : public BackendTest {};
TREADLE_ON_EVERY_BACKEND(SearchTest);

TEST_P(SearchTest, AWideBeamFindsTheLikeliestTranscriptAndItsLoss) {
  const std::vector<Labels> all = AllTranscripts(emulated() ? 3 : 5);
  Random random(3);
  for (unsigned seed = 0; const LossOptions& loss : Searchable()) {
    for (int trial = 0; trial < (emulated() ? 1 : 6); ++trial) {
      SCOPED_TRACE(fmt::format("{}, seed {}", loss.topology.value_or("other"), seed));
      const SpeechModel model = RandomModel(backend(), loss, ++seed);
      const Tensor features = RandomFeatures(random, random.Int(1, emulated() ? 2 : 5));
      const Hypothesis best = Search(model, {&features, 1}, {.beam = 200, .margin = 14})[0];
      const double exact = LogProbabilities(model, features, {best.labels})[0];
      if (best.labels.size() > 3) {  // Some of its paths may pass max_symbols.
        EXPECT_LE(best.score.value_or(kInf), exact + 1e-3);
        continue;
      }
      EXPECT_NEAR(best.score.value_or(kInf), exact, 2e-3);
      const Values others = LogProbabilities(model, features, all);
      for (size_t at = 0; at < all.size() && all[at].size() <= 3; ++at) {
        EXPECT_LE(others[at], exact + 2e-3);
      }
    }
  }
}

// The textbook loop, on logits that are computed afresh for each label.
Labels PlainGreedy(const SpeechModel& model, const Tensor& features) {
  const Vocabulary vocabulary = model.vocabulary();
  const std::string name = model.loss.topology.value_or("rnnt");
  std::vector<Labels> labels = {{}};
  int last = vocabulary.blank;
  for (int t = 0, symbols = 0; t < features.shape[0];) {
    nn::Tape tape(*model.parameters);
    const Tensor logits =
        model.network->Logits(tape, ToDevice(tape, PackFeatures({&features, 1})), labels).value;
    const Values row = ToVector<double>(
        model.backend(), logits.Slice(1, t, t + 1).Slice(2, logits.shape[2] - 1, logits.shape[2]));
    const auto durations = row.begin() + vocabulary.tokens;
    const auto token = static_cast<int>(std::max_element(row.begin(), durations) - row.begin());
    int frames = name == "rnnt" || name == "multi-blank" ? 0 : 1;
    if (name == "tdt") {
      frames = model.loss.durations->at(std::max_element(durations, row.end()) - durations);
    }
    if (token < 2 && (name != "ctc" || token != last)) labels[0].push_back(token);
    if (token >= 2 && token < vocabulary.blank) frames = vocabulary.blank - token + 1;
    if (frames == 0 && (token == vocabulary.blank || ++symbols == model.max_symbols)) frames = 1;
    if (frames > 0) symbols = 0;
    t += frames;
    last = token;
  }
  return labels[0];
}

TEST_P(SearchTest, BatchedGreedySearchIsTheTextbookLoop) {
  Random random(4);
  size_t emitted = 0;
  for (unsigned seed = 0; const LossOptions& loss : Searchable()) {
    if (loss.hat || loss.topology_template) continue;
    const SpeechModel model = RandomModel(backend(), loss, ++seed);
    std::vector<Tensor> batch(emulated() ? 2 : 9);
    for (Tensor& features : batch)
      features = RandomFeatures(random, random.Int(1, emulated() ? 3 : 20));
    for (size_t b = 0; const Hypothesis& heard : Search(model, batch)) {
      EXPECT_EQ(heard.labels, PlainGreedy(model, batch[b++])) << loss.topology.value_or("rnnt");
      emitted += heard.labels.size();
    }
  }
  EXPECT_GT(emitted, emulated() ? 0U : 100U);
}

TEST(Search, WildcardsAreLeftOutAndBatchingChangesNothing) {
  const auto backend = OpenBackend();
  Random random(5);
  const std::vector<Tensor> batch = {RandomFeatures(random, 30), RandomFeatures(random, 7)};
  for (const int beam : {0, 4}) {
    const Labels plain = Search(RandomModel(*backend, {}, 1), {&batch[1], 1}, {beam})[0].labels;
    for (const char* name : {"rnnt", "w", "star", "bypass", "target-robust"}) {
      EXPECT_EQ(Search(RandomModel(*backend, {.topology = name}, 1), batch, {beam})[1].labels,
                plain);
    }
  }
  const Topology peeking = {{{"blank", 1, 0, {{kBlank}}}, {"peek", 1, 0, {{kLabel}}}}};
  EXPECT_REFUSED(Search(RandomModel(*backend, {.topology_template = peeking}, 1), batch),
                 OptionError, "'peek'");
}

TEST(Search, GreedySearchLeavesAFrameBeforeItRepeatsItself) {
  const auto backend = OpenBackend();
  Random random(7);
  const Tensor features = RandomFeatures(random, 4);
  SpeechModel model = RandomModel(*backend, {}, 1);
  const Values bias = {100, 0, 0};
  model.parameters->Set("joint.out.bias", ViewOf(bias.data(), {3}));
  EXPECT_EQ(Search(model, {&features, 1})[0].labels, Labels(size_t{4} * model.max_symbols));
  model.context = 2;
  EXPECT_EQ(Search(model, {&features, 1})[0].labels, Labels(2));
}

TEST(Search, ALongSearchForgetsAllButTheLastLabels) {
  const auto backend = OpenBackend();
  Random random(8);
  const std::vector<Tensor> batch = {RandomFeatures(random, 2049), RandomFeatures(random, 2048)};
  SpeechModel model = RandomModel(*backend, {}, 1);
  for (const int beam : {0, 2}) {
    model.long_context = 0;
    const std::vector<Hypothesis> whole = Search(model, batch, {beam});
    model.long_context = static_cast<int>(whole[0].labels.size()) * 2 / 3;
    EXPECT_EQ(Search(model, batch, {beam})[0].labels, whole[0].labels);
    model.long_context = 1;
    const std::vector<Hypothesis> brief = Search(model, batch, {beam});
    EXPECT_NE(brief[0].labels, whole[0].labels);
    EXPECT_EQ(brief[1].labels, whole[1].labels);
  }
}

class TrainTest : public BackendTest {};
TREADLE_ON_EVERY_BACKEND(TrainTest);

TEST_P(TrainTest, AResumedRunGivesTheCpusModel) {
  const TempFolder folder;
  WriteAudio(folder.Path("a.wav"), Tone(440, 0.2, 16000), 16000);
  const std::vector<float> samples = Tone(660, 0.2, 16000);
  const std::vector<ManifestRow> rows = {{"a", {folder.Path("a.wav")}, "ab"},
                                         {.id = "b", .text = "b", .samples = samples}};
  const auto trained_loss = [&](Backend& device, const std::string& run) {
    TrainOptions options = {
        .features = {.mels = 8}, .network = {.width = 8, .layers = 1, .heads = 1}, .resume = true};
    for (const int steps : {1, 2}) {
      options.steps = steps;
      Train(device, rows, rows, run, options);
    }
    double loss = kNotANumber;
    ScoreCorpus(LoadModel(device, run), rows, {},
                [&](const ManifestRow&, double value) { loss = value; });
    return loss;
  };
  EXPECT_NEAR(trained_loss(backend(), folder.Path("here")),
              trained_loss(*OpenBackend(), folder.Path("cpu")), 0.1);
}

constexpr std::string_view kSmall =
    " --width 16 --layers 1 --heads 2 --mels 8 --batch-seconds 4 --learning-rate 0.02 "
    "--spec-augment 0"
    " --device cpu";

// Recordings in which the words a, b and c are tones of 0.2 s, each followed by 0.1 s of silence.
class Tunes : public ::testing::Test {
 protected:
  void SetUp() override {
    std::string manifest;
    for (int row = 0; row < 24; ++row) {
      std::string text = "abc";
      for (int turn = 0; turn < row % 6; ++turn) std::ranges::next_permutation(text);
      text += text[row / 6 % 2];
      manifest += Record(fmt::format("t{}", row), text);
    }
    folder_.Write("train.jsonl", manifest);
    folder_.Write("test.jsonl", Record("x", "cbac") + Record("y", "bacb"));
  }

  std::string Record(const std::string& id, std::string_view words) const {
    std::string text;
    for (const char word : words) text += {word, ' '};
    WriteAudio(folder_.Path(id + ".wav"), Tune(words), 16000);
    return fmt::format("{{\"audio_filepath\": \"{}.wav\", \"text\": \"{}\"}}\n", id, text);
  }

  Finished Train(std::string_view flags) const {
    return folder_.Run(fmt::format("treadle train --manifest train.jsonl {}{}", flags, kSmall));
  }

  TempFolder folder_;
};

TEST_F(Tunes, EachKindOfTopologyLearnsToTranscribe) {
  for (const char* topology : {"rnnt", "ctc", "tdt --durations 0,1,2,4", "bypass"}) {
    const Finished trained =
        Train(fmt::format("-o run --overwrite --steps 300 --topology {}", topology));
    ASSERT_EQ(trained.status, 0) << trained.err;
    for (const char* search : {"", "--beam 4"}) {
      const Finished heard = folder_.Run(
          fmt::format("treadle transcribe --model run --manifest test.jsonl {}", search));
      EXPECT_EQ(heard.out, "x\tc b a c\ny\tb a c b\n") << topology << search;
      EXPECT_PRED2(Contains, heard.err, "WER 0.00%");
    }
  }
  EXPECT_PRED2(Contains, folder_.Read("run/loss.svg"), "<svg");
}

TEST_F(Tunes, AStoppedRunEndsWithTheSameBits) {
  const auto backend = OpenBackend();
  const auto rows = ReadManifest(folder_.Path("train.jsonl"));
  TrainOptions options = {.network = {.width = 16, .layers = 1, .context = 0},
                          .steps = 30,
                          .batch_seconds = 4,
                          .dropout = 0.1,
                          .save_every = 7};
  const auto train = [&](const char* name, int stop_at) {
    const auto stop = [&](const TrainStatus& status) {
      if (status.step == stop_at) throw Error("stopped");
    };
    treadle::Train(*backend, rows, std::span(rows).first(2), folder_.Path(name), options,
                   {.on_step = stop});
  };
  train("whole", -1);
  options.cache_bytes = 100000;  // Only some rows fit.
  for (const int step : {3, 12, 28}) EXPECT_REFUSED(train("parts", step), Error, "stopped");
  train("parts", /*stop_at=*/1);  // It would stop if it started again.
  for (const char* file :
       {"config.json", "model.safetensors", "training.safetensors", "loss.svg"}) {
    EXPECT_TRUE(folder_.Read(std::string("whole/") + file) ==
                folder_.Read(std::string("parts/") + file))
        << file;
  }
}

TEST_F(Tunes, AnotherRunIsNeverOverwrittenUnasked) {
  ASSERT_EQ(Train("-o run --steps 2").status, 0);
  const std::string weights = folder_.Read("run/model.safetensors");
  EXPECT_PRED2(Contains, Train("-o run --steps 2").err, "already ended");
  EXPECT_PRED2(Contains, Train("-o run --steps 2 --save-every 1").err, "already ended");
  for (const auto& [flags, cause] : {std::pair{"--steps 2 --seed 1", "seed 0, not 1"},
                                     {"--steps 2 --topology star --resume", "topology"},
                                     {"--steps 2 --validation test.jsonl", "other data"},
                                     {"--steps 3", "steps 2, not 3"}}) {
    const Finished refused = Train(fmt::format("-o run {}", flags));
    EXPECT_EQ(refused.status, 1);
    EXPECT_PRED2(Contains, refused.err, cause);
  }
  EXPECT_PRED2(Contains,
               folder_
                   .Run(fmt::format("flock run treadle train --manifest train.jsonl -o run "
                                    "--overwrite{}",
                                    kSmall))
                   .err,
               "another process");
  EXPECT_TRUE(folder_.Read("run/model.safetensors") == weights);
  EXPECT_PRED2(Contains, Train("-o run --steps 3 --resume").err, "at step 2");
  std::filesystem::remove(folder_.Path("run/training.safetensors"));
  EXPECT_PRED2(Contains, Train("-o run --steps 3").err, "no training.safetensors");
  folder_.Write("model.safetensors", "precious");
  EXPECT_EQ(Train("-o . --steps 2").status, 1);
  EXPECT_EQ(folder_.Read("model.safetensors"), "precious");
}

TEST_F(Tunes, SkippingAFrameHasAPenaltyByDefault) {
  ASSERT_EQ(Train("-o run --steps 1 --topology star").status, 0);
  EXPECT_PRED2(Contains, folder_.Read("run/config.json"), R"("skip_frame_penalty": "-1")");
  folder_.Run("sed -i /skip_frame_penalty/d run/config.json");  // A run that stored none had 0.
  EXPECT_PRED2(Contains, Train("-o run --steps 1 --topology star").err, R"("0", not "-1")");
  EXPECT_EQ(Train("-o run --steps 1 --topology star --skip-frame-penalty 0").status, 0);
}

TEST_F(Tunes, ValidationStopsARunThatDoesNotImprove) {
  const auto rows = ReadManifest(folder_.Path("test.jsonl"));
  const TrainOptions options = {
      .network = {.width = 8, .layers = 1}, .learning_rate = 0, .save_every = 2, .patience = 3};
  const TrainStatus status =
      treadle::Train(*OpenBackend(), rows, rows, folder_.Path("run"), options);
  EXPECT_EQ(status.step, 8);
  EXPECT_EQ(status.best.value_or(Validation()).step, 2);
}

TEST_F(Tunes, PiecesAndBareIdsCanBeTheLabels) {
  folder_.Write("train.jsonl", R"({"audio_filepath": "x.wav", "text": "seven nine"})");
  ASSERT_EQ(Train("-o pieces --steps 80 --tokenizer $DATA/speech/digits.model").status, 0);
  EXPECT_EQ(folder_.Run("treadle transcribe --model pieces --beam 4 --audio x.wav").out,
            "x\tseven nine\n");
  folder_.Write("train.jsonl", R"({"audio_filepath": "x.wav", "tokens": [4, 0, 2]})");
  ASSERT_EQ(Train("-o ids --steps 80").status, 0);
  EXPECT_EQ(folder_.Run("treadle transcribe --model ids --beam 4 --audio x.wav").out, "x\t4 0 2\n");
}

TEST_F(Tunes, TrainingRefusesBadRowsUnlessToldToSkipThem) {
  folder_.Write(
      "train.jsonl",
      folder_.Read("test.jsonl") +
          R"({"audio_filepath": "gone.wav", "text": "a"})"
          "\n" +
          R"({"id": "long", "audio_filepath": "x.wav", "duration": 0.1, "text": "a b c"})");
  const Finished refused = Train("-o run --steps 2");
  EXPECT_EQ(refused.status, 1);
  EXPECT_PRED2(Contains, refused.err, "line 3 (gone)");
  EXPECT_FALSE(std::filesystem::exists(folder_.Path("run")));
  const Finished skipped = Train("-o run --steps 2 --skip-bad-rows --topology ctc");
  EXPECT_EQ(skipped.status, 0);
  EXPECT_PRED2(Contains, skipped.err, "(long): its labels do not fit");
}

TEST_F(Tunes, DamagePastAHeaderIsSkippedToo) {
  WriteAudio(folder_.Path("nan.wav"), std::vector<float>(80000, NAN), 16000,
             SF_FORMAT_WAV | SF_FORMAT_FLOAT);
  folder_.Write("train.jsonl",
                folder_.Read("test.jsonl") + R"({"audio_filepath": "nan.wav", "text": "a"})");
  EXPECT_EQ(Train("-o run --steps 6").status, 1);
  const Finished skipped = Train("-o run --steps 6 --skip-bad-rows");
  EXPECT_EQ(skipped.status, 0) << skipped.err;
  EXPECT_PRED2(Contains, skipped.err, "line 3 (nan)");
  EXPECT_EQ(skipped.err.find("line 3"), skipped.err.rfind("line 3"));

  folder_.Write("ids.jsonl", R"({"audio_filepath": "x.wav", "tokens": [1]}
{"audio_filepath": "y.wav", "tokens": [1000], "text": "one"})");
  const Finished mislabelled = folder_.Run(
      "treadle train --manifest ids.jsonl -o ids --steps 2 --skip-bad-rows --tokenizer "
      "$DATA/speech/digits.model");
  EXPECT_EQ(mislabelled.status, 0) << mislabelled.err;
  EXPECT_PRED2(Contains, mislabelled.err, "line 2");

  folder_.Write("bad.jsonl", R"({"audio_filepath": "nan.wav", "text": "a"})");
  const Finished unjudged = Train("-o other --steps 2 --skip-bad-rows --validation bad.jsonl");
  EXPECT_EQ(unjudged.status, 1);
  EXPECT_PRED2(Contains, unjudged.err, "none of the validation rows");
}

// The stored checkpoint has the format's version 1. Never write it again: it must go on opening.
constexpr std::string_view kStored = " --model $DATA/speech/version-1 --device cpu ";

class Stored : public Tunes {
 protected:
  Finished Run(std::string_view command, std::string_view flags) const {
    return folder_.Run(fmt::format("treadle {}{}{}", command, kStored, flags));
  }
};

double Field(std::string_view table, size_t line, size_t column) {
  return ParseNumber<double>(Split(Lines(table).at(line), "\t").at(column)).value_or(kNotANumber);
}

TEST_F(Stored, AVersion1CheckpointGivesWhatItAlwaysGave) {
  EXPECT_EQ(Run("transcribe", "--manifest test.jsonl").out, "x\tc b a c\ny\tb a c b\n");
  EXPECT_NEAR(Field(Run("loss", "--audio x.wav --text 'c a'").out, 0, 1), 14.068, 1e-2);
}

TEST_F(Stored, ReadsAPipeWhoseHeaderHasNoLength) {
  const Finished outcome = folder_.Run(fmt::format(
      R"((head -c 40 x.wav; printf '\0\360\377\177'; tail -c +45 x.wav) | treadle transcribe{}--audio -)",
      kStored));
  EXPECT_EQ(outcome.out, "-\tc b a c\n") << outcome.err;
}

TEST_F(Stored, APipeIsReadAsAFileIs) {
  WriteAudio(folder_.Path("x.flac"), Tune("cbac"), 16000, SF_FORMAT_FLAC | SF_FORMAT_PCM_16);
  EXPECT_EQ(Run("transcribe", "--audio - < <(cat x.flac)").out, "-\tc b a c\n");
  EXPECT_PRED2(Contains, Run("transcribe", "--audio <(cat x.flac)").out, "\tc b a c\n");
  EXPECT_PRED2(Contains, Run("transcribe", "--audio - < <(head -c 9000 x.wav)").err,
               "the standard input is cut short");
}

TEST_F(Stored, WordsAreAlignedToTheirSounds) {
  const Finished aligned = Run("align", "--manifest test.jsonl --words");
  ASSERT_EQ(Lines(aligned.out).size(), 8U) << aligned.err;
  for (int word = 0; word < 4; ++word) {
    EXPECT_NEAR(Field(aligned.out, word, 8), 0.2 + 0.3 * word, 0.2) << aligned.out;
  }
  const Finished wrong = Run("align",
                             "--audio x.wav --text 'c b a c b' --words --topology bypass "
                             "--skip-token-mode constant --skip-token-penalty -2");
  EXPECT_PRED2(Contains, Lines(wrong.out).at(4), "skipped") << wrong.out;
  EXPECT_EQ(Run("align", "--manifest test.jsonl --topology ctc").status, 2);
  EXPECT_EQ(Run("align", "--manifest test.jsonl -o test.jsonl").status, 2);
}

TEST_F(Stored, FlagsThatWouldMisleadAreRefused) {
  for (const auto& [command, flag, cause] : {std::tuple{"loss", "--hat", "outputs mean"},
                                             {"align", "--log-probs", "outputs mean"},
                                             {"loss", "--dtype fp16", "float32 or bfloat16"},
                                             {"align", "-o a.json", ".json file"},
                                             {"transcribe", "-o a.jsonl", ".jsonl file"}}) {
    const Finished refused = Run(command, fmt::format("--manifest train.jsonl {}", flag));
    EXPECT_EQ(refused.status, 2) << flag;
    EXPECT_PRED2(Contains, refused.err, cause);
  }
}

TEST_F(Stored, BadRowsAreNamedAndTheRestGoOnInOrder) {
  const std::string clean = Run("loss", "--manifest train.jsonl").out;
  folder_.Write("mixed.jsonl", R"({"audio_filepath": "gone.wav", "text": "a"}
{"id": "odd", "audio_filepath": "x.wav", "text": "z"}
{"id": "blank", "audio_filepath": "x.wav", "tokens": [4]}
oops
)" + folder_.Read("train.jsonl"));
  const Finished mixed = Run("loss", "--manifest mixed.jsonl --batch-seconds 3");
  EXPECT_EQ(mixed.status, 1);
  for (const char* part : {"line 1 (gone)", "(odd): the model has no character 'z'",
                           "(blank): it has the token 4", "line 4", "4 of 28 rows"}) {
    EXPECT_PRED2(Contains, mixed.err, part);
  }
  ASSERT_EQ(Lines(mixed.out).size(), 24U);
  for (size_t row = 0; row < 24; ++row) {
    EXPECT_TRUE(Lines(mixed.out)[row].starts_with(fmt::format("t{}\t", row)));
    EXPECT_NEAR(Field(mixed.out, row, 1), Field(clean, row, 1), 1e-4);
  }
}

TEST_F(Stored, ARepeatedIdIsFoundAcrossShardsButDoesNotStopTraining) {
  folder_.Write("train.jsonl", R"({"id": "same", "audio_filepath": "x.wav", "text": "c b a c"}
{"id": "same", "audio_filepath": "y.wav", "text": "b"})");
  const std::string flags = "--manifest train.jsonl --format textgrid -o g/ --shard ";
  ASSERT_EQ(Run("align", flags + "0/2").status, 0);
  const std::string first = folder_.Read("g/same.TextGrid");
  const Finished second = Run("align", flags + "1/2");
  EXPECT_EQ(second.status, 1);
  EXPECT_PRED2(Contains, second.err, "line 2 (same): it has the same id as train.jsonl, line 1");
  EXPECT_EQ(folder_.Read("g/same.TextGrid"), first);
  EXPECT_EQ(Train("-o run --steps 1").status, 0);
}

TEST_F(Stored, TokensMustSpellTheTextBesideThem) {
  for (const bool agree : {true, false}) {
    folder_.Write("train.jsonl",
                  fmt::format(R"({{"audio_filepath": "x.wav", "text": "c  b", "tokens": [3, 0, {}]}}
{{"audio_filepath": "y.wav", "text": "b a c b"}})",
                              agree ? 2 : 1));
    for (const Finished& outcome :
         {Run("align", "--manifest train.jsonl"), Run("transcribe", "--manifest train.jsonl"),
          Train("-o run --steps 1")}) {
      EXPECT_NE(Contains(outcome.err, R"((x): its "tokens" spell "c a")") ||
                    Contains(outcome.err, R"(not scored: its "tokens")"),
                agree)
          << outcome.err;
      EXPECT_TRUE(outcome.status == 0 || !agree) << outcome.err;
    }
  }
}

TEST_F(Stored, OnlyAHubNameIsSentToTheHub) {
  for (const std::string_view name : {"owner/model", "nope", "nope/", "./nope", "/a/b"}) {
    const Finished outcome =
        folder_.Run(fmt::format("treadle transcribe --audio x.wav --model {}", name));
    EXPECT_PRED2(Contains, outcome.err, "is not a folder");
    EXPECT_EQ(Contains(outcome.err, "hf download"), name == "owner/model") << name;
  }
}

TEST_F(Stored, DrawsHeatMapsAndAttention) {
  EXPECT_PRED2(Contains, Run("draw heatmap", "--manifest test.jsonl --utterance y").out, "<svg");
  EXPECT_PRED2(Contains, Run("draw attention", "--audio x.wav").out, "Layer 0, head 1");
  EXPECT_EQ(Run("draw attention", "--audio x.wav --layer 1").status, 2);
}

TEST_F(Stored, ADamagedCheckpointIsRefusedByName) {
  for (const auto& [damage, cause] :
       {std::pair{"sed -i 's/\"version\": 1/\"version\": 2/' m/config.json", "version 2"},
        {"sed -i 's/\"width\": 16/\"width\": 4096/' m/config.json", "too few weights"},
        {"echo '{\"model_type\": \"bert\"}' > m/config.json", "bert"},
        {"truncate -s 90 m/config.json", "config.json"},
        {"truncate -s -9 m/model.safetensors", "model.safetensors"}}) {
    const Finished outcome =
        folder_.Run(fmt::format("rm -rf m; cp -r $DATA/speech/version-1 m; chmod -R u+w m; {}; "
                                "treadle transcribe --model m --audio x.wav",
                                damage));
    EXPECT_EQ(outcome.status, 1);
    EXPECT_PRED2(Contains, outcome.err, cause);
  }
}

}  // namespace
}  // namespace treadle::testing
