// Audio, features, manifests, tokenizers and word errors.
#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <filesystem>

#include "tests/speech/recordings.h"
#include "tests/support/command.h"
#include "tests/support/tensors.h"
#include "treadle/base/error.h"
#include "treadle/io/features.h"
#include "treadle/io/input_file.h"
#include "treadle/io/manifest.h"
#include "treadle/io/tokenizer.h"
#include "treadle/io/words.h"

namespace treadle::testing {
namespace {

Values Middle(const std::vector<float>& samples) {
  return {samples.begin() + 400, samples.end() - 400};
}

TEST(Audio, EveryRateAndFormatGivesTheSameSignal) {
  const TempFolder folder;
  const std::string path = folder.Path("tône");
  const std::vector<float> expected = Tone(440, 1.5, 16000);
  for (const int rate : {8000, 16000, 22050, 96000}) {
    for (const int format : {SF_FORMAT_WAV | SF_FORMAT_PCM_16, SF_FORMAT_WAV | SF_FORMAT_PCM_24,
                             SF_FORMAT_WAV | SF_FORMAT_FLOAT, SF_FORMAT_FLAC | SF_FORMAT_PCM_24}) {
      std::vector<float> stereo;
      for (const float sample : Tone(440, 1.5, rate)) stereo.insert(stereo.end(), {0, 2 * sample});
      WriteAudio(path, stereo, rate, format, 2);
      const std::vector<float> samples = ReadAudio({path}, 16000);
      ASSERT_EQ(samples.size(), expected.size()) << rate;
      EXPECT_TRUE(Near(Middle(samples), Middle(expected), 1e-3)) << rate << " " << format;
      EXPECT_DOUBLE_EQ(AudioSeconds({path}), 1.5);
    }
  }
}

TEST(Audio, ClipsAreExactAndARoundedDurationIsTheWholeFile) {
  const TempFolder folder;
  const std::string path = folder.Path("a.wav");
  WriteAudio(path, Tone(437, 1.234, 16000), 16000);
  const std::vector<float> all = ReadAudio({path}, 16000);
  EXPECT_EQ(ReadAudio({path, 0.5, 0.25}, 16000), std::vector(&all[8000], &all[12000]));
  EXPECT_EQ(ReadAudio({path, 1.0}, 16000), std::vector(all.begin() + 16000, all.end()));
  EXPECT_EQ(ReadAudio({path, {}, 1.2}, 16000), all);
  EXPECT_EQ(ReadAudio({path, {}, 1.24}, 16000), all);
  EXPECT_EQ(ReadAudio({path, 0.0, 1.2}, 16000).size(), 19200U);
  EXPECT_REFUSED(ReadAudio({path, 1.0, 1.0}, 16000), InvalidArgument, "a.wav", "1.234 s");
}

// Three seconds that are costly to compress.
std::vector<float> Noise() {
  const Values noise = Random(3).Normal(48000, 0.1);
  return {noise.begin(), noise.end()};
}

constexpr int kMp3 = SF_FORMAT_MPEG | SF_FORMAT_MPEG_LAYER_III;

TEST(Audio, ACutFileIsRefusedInEveryFormat) {
  const TempFolder folder;
  std::vector<int> formats = {SF_FORMAT_OGG | SF_FORMAT_VORBIS, SF_FORMAT_OGG | SF_FORMAT_OPUS,
                              kMp3};
  for (const int type : {SF_FORMAT_WAV, SF_FORMAT_RF64, SF_FORMAT_W64, SF_FORMAT_AIFF, SF_FORMAT_AU,
                         SF_FORMAT_NIST, SF_FORMAT_FLAC}) {
    formats.push_back(type | SF_FORMAT_PCM_16);
  }
  for (const int format : formats) {
    SCOPED_TRACE(format);
    WriteAudio(folder.Path("whole"), Noise(), 16000, format);
    EXPECT_EQ(ReadAudio({folder.Path("whole")}, 16000).size(), 48000U);
    const std::string bytes = folder.Read("whole");
    const std::string cut = folder.Write("cut", bytes.substr(0, bytes.size() * 2 / 3));
    EXPECT_REFUSED(ReadAudio({cut}, 16000), InvalidArgument, "/cut is", "cut short");
  }
}

TEST(Audio, TagsDoNotHideACut) {
  const TempFolder folder;
  WriteAudio(folder.Path("a"), Noise(), 16000);
  std::string bytes = folder.Read("a");
  for (int tag = 0; tag < 200; ++tag) bytes.insert(36, std::string("JUNK\2\0\0\0ab", 10));
  const auto size = static_cast<uint32_t>(bytes.size() - 8);
  std::memcpy(&bytes[4], &size, sizeof size);
  EXPECT_DOUBLE_EQ(AudioSeconds({folder.Write("a", bytes)}), 3);
  EXPECT_REFUSED(AudioSeconds({folder.Write("a", bytes.substr(0, 9000))}), InvalidArgument, "cut");
}

TEST(Audio, AFileWhoseHeaderHasNoLengthIsReadToItsEnd) {
  const TempFolder folder;
  for (const auto& [type, at, unknown] : {std::tuple{SF_FORMAT_WAV, 40, '\xFF'},
                                          {SF_FORMAT_AU, 8, '\xFF'},
                                          {SF_FORMAT_FLAC, 22, 0}}) {
    WriteAudio(folder.Path("a"), Noise(), 16000, type | SF_FORMAT_PCM_16);
    const std::vector<float> all = ReadAudio({folder.Path("a")}, 16000);
    const std::string path = folder.Write("a", folder.Read("a").replace(at, 4, 4, unknown));
    EXPECT_EQ(ReadAudio({path}, 16000), all);
    EXPECT_EQ(ReadAudio({path, 2.0}, 16000), std::vector(all.begin() + 32000, all.end()));
  }
  EXPECT_REFUSED(ReadAudio({folder.Write("a", folder.Read("a").substr(0, 30000))}, 16000),
                 InvalidArgument, "cut short");

  // Its first frames are its largest, so a guess at its length is far too short.
  std::vector<float> fading = Noise();
  fading.resize(96000);
  WriteAudio(folder.Path("a"), fading, 16000, kMp3);
  const std::string bytes = folder.Read("a");
  const std::string path = folder.Write("a", bytes.substr(bytes.find(bytes.substr(0, 2), 100)));
  const std::vector<float> all = ReadAudio({path}, 16000);
  ASSERT_GE(all.size(), 96000U);
  for (const int second : {1, 5}) {
    EXPECT_EQ(ReadAudio({path, second, 1.0}, 16000).size(), 16000U);
  }
  const std::vector<float> rest = ReadAudio({path, 2.0}, 16000);
  EXPECT_TRUE(Near(Middle(rest), Middle({all.begin() + 32000, all.end()}), 1e-3));
}

TEST(Audio, DamagedFilesAreNamed) {
  const TempFolder folder;
  EXPECT_REFUSED(ReadAudio({folder.Write("text", "hello")}, 16000), InvalidArgument, "/text");
  EXPECT_REFUSED(ReadAudio({folder.Path("none")}, 16000), InvalidArgument, "No such file");
  WriteAudio(folder.Path("nan"), {0, NAN, 0}, 16000, SF_FORMAT_WAV | SF_FORMAT_FLOAT);
  EXPECT_REFUSED(ReadAudio({folder.Path("nan")}, 16000), InvalidArgument, "not finite");
  WriteAudio(folder.Path("slow"), {0, 0, 0}, 1);
  EXPECT_REFUSED(ReadAudio({folder.Path("slow")}, 16000), InvalidArgument, "1 Hz");
}

Values RowOf(const Tensor& features, int64_t frame) {
  const float* row = features.as<float>() + frame * features.shape[1];
  return {row, row + features.shape[1]};
}

// The numbers are from torch.stft and torchaudio's Slaney filters, in double precision.
TEST(Features, MatchPyTorch) {
  std::vector<float> chirp(1000);
  for (int n = 0; n < 1000; ++n) {
    chirp[n] = static_cast<float>(0.3 * std::sin(0.001 * n * n) + 0.1 * std::cos(0.37 * n));
  }
  const Tensor plain = FrontEnd({.mels = 8, .normalize = false}).Compute(chirp);
  ASSERT_EQ(plain.shape, Shape({6, 8}));
  EXPECT_TRUE(Near(RowOf(plain, 0),
                   {-3.9703, -4.0246, -3.6176, -6.7289, -7.6199, -7.8922, -8.0090, -8.0603}, 1e-3));
  EXPECT_TRUE(Near(RowOf(plain, 5),
                   {-16.5427, -4.2482, -2.9060, -13.6516, -15.6891, -1.5058, 0.7064, -1.7394},
                   1e-3));
  EXPECT_TRUE(Near(RowOf(FrontEnd({.mels = 8}).Compute(chirp), 2),
                   {-0.1484, -0.4609, 0.8896, 1.1121, 0.8727, 0.0433, -1.3890, -1.0177}, 1e-3));
}

// A larger transform only samples the same spectrum more finely.
TEST(Features, TransformsOfAnyEvenSizeAgree) {
  const Values noise = Random(2).Normal(4000, 0.1);
  const std::vector<float> samples(noise.begin(), noise.end());
  const auto densities = [&](int size) {
    const FrontEnd front_end({.fft_size = size, .window = 50, .mels = 4, .normalize = false});
    Values row = RowOf(front_end.Compute(samples), 17);
    for (double& value : row) value -= std::log(size);
    return row;
  };
  for (const int size : {400, 402, 512, 600, 1022}) {
    EXPECT_TRUE(Near(densities(size), densities(4096), 5e-3)) << size;
  }
}

TEST(Features, AFrameDependsOnlyOnItsOwnSamples) {
  const Values noise = Random(1).Normal(int64_t{160} * 2100, 0.1);
  const std::vector<float> samples(noise.begin(), noise.end());
  const FrontEnd front_end({.normalize = false});
  const Tensor all = front_end.Compute(samples);
  for (const int64_t frame : {2, 15, 16, 1023, 1024, 2097}) {
    const Tensor part = front_end.Compute(std::span(samples).subspan((frame - 2) * 160, 640));
    EXPECT_EQ(RowOf(all, frame), RowOf(part, 2)) << frame;
  }
}

TEST(Features, SilenceAndTinyInputsAreFinite) {
  EXPECT_EQ(FrontEnd().Compute(std::vector<float>(159)).shape, Shape({0, 80}));
  for (const size_t samples : {160, 16000}) {
    EXPECT_TRUE(Near(RowOf(FrontEnd().Compute(std::vector<float>(samples)), 0), Values(80), 1e-6));
  }
  EXPECT_REFUSED(FrontEnd({.window = 600}), OptionError, "window is 600");
}

TEST(Manifest, ReadsRowsAsPeopleSaveThem) {
  const TempFolder folder;
  const auto rows = ReadManifest(folder.Write(
      "m.jsonl",
      "\xEF\xBB\xBF{\"audio_filepath\": \"wav/été.wav\", \"text\": \"a\", \"x\": [1]}\r\n \t\r\n"
      "{\"id\": 7, \"audio_filepath\": \"/b.flac\", \"tokens\": [3, 0], \"text\": null}\r\n"
      "{\"audio_filepath\": \"c.wav\", \"offset\": 0, \"duration\": 1.5}\n"
      "{\"audio_filepath\": \"c.wav\", \"offset\": 1.5}"));
  ASSERT_EQ(rows.size(), 4U);
  EXPECT_EQ(rows[0].id, "été");
  EXPECT_EQ(rows[0].audio.path, folder.Path("wav/été.wav"));
  EXPECT_EQ(rows[0].text, "a");
  EXPECT_EQ(rows[1].id, "7");
  EXPECT_EQ(rows[1].audio.path, "/b.flac");
  EXPECT_EQ(rows[1].tokens, std::vector({3, 0}));
  EXPECT_FALSE(rows[1].text);
  EXPECT_EQ(rows[2].audio.duration, 1.5);
  EXPECT_EQ(rows[2].id + " " + rows[3].id, "c-4 c-5");
  for (const ManifestRow& row : rows) EXPECT_EQ(row.problem, "");
}

TEST(Manifest, FindsAudioInTheWorkingFolder) {
  const TempFolder working;
  const TempFolder lists;
  working.Write("a.wav", "");
  const auto before = std::filesystem::current_path();
  std::filesystem::current_path(working.Path(""));
  const auto rows = ReadManifest(lists.Write("m.jsonl", R"({"audio_filepath": "a.wav"})"));
  std::filesystem::current_path(before);
  EXPECT_EQ(rows[0].audio.path, "a.wav");
}

TEST(Manifest, ABadRowIsNamedByLineAndId) {
  const TempFolder folder;
  const auto rows = ReadManifest(folder.Write("m.jsonl", R"({"id": "x", "text": "a"}
{"audio_filepath": "y.wav", "tokens": [1, -2]}

{"audio_filepath": "z.wav", "duration": "3"}
{"audio_filepath": "z.wav",
)"));
  const std::vector<std::string> expected = {
      "line 1 (x): it has no \"audio_filepath\"", "line 2 (y): its \"tokens\"",
      "line 4 (z): its \"duration\"", "line 5 (line-5): it is not JSON"};
  ASSERT_EQ(rows.size(), expected.size());
  for (size_t index = 0; const ManifestRow& row : rows) {
    EXPECT_PRED2(Contains, row.Blame(row.problem), expected[index++]);
  }
  EXPECT_REFUSED(ReadManifest(folder.Write("a", "a.wav\thello\n")), InvalidArgument, "JSON Lines");
  EXPECT_REFUSED(ReadManifest(folder.Write("b", "\n")), InvalidArgument, "no rows");
}

TEST(Tokenizer, Characters) {
  const std::vector<std::string_view> texts = {"bé\ta", "a"};
  const auto tokenizer = CharacterTokenizer(CharactersOf(texts));
  EXPECT_EQ(tokenizer->tokens(), TokenTable({" ", "a", "b", "é"}));
  EXPECT_EQ(tokenizer->Encode("  é\u00A0\n ab "), std::vector({3, 0, 1, 2}));
  EXPECT_EQ(tokenizer->Decode(std::vector({0, 3, 0, 0, 1})), "é a");
  EXPECT_REFUSED(tokenizer->Encode("añ"), InvalidArgument, "'ñ'");
}

TEST(Tokenizer, SentencePiece) {
  const auto tokenizer =
      SentencePieceTokenizer(ReadFile(TREADLE_TEST_DATA "/speech/digits.model"), "digits");
  const std::vector<int> labels = {5, 27, 23, 24, 26, 6};  // From spm_encode.
  EXPECT_EQ(tokenizer->Encode("seven one  nine"), labels);
  EXPECT_EQ(tokenizer->Decode(labels), "seven one nine");
  EXPECT_EQ(tokenizer->tokens()[5], "▁seven");
  EXPECT_REFUSED(SentencePieceTokenizer("a b c", "vocab.txt"), InvalidArgument, "vocab.txt");
}

TEST(WordErrors, CountsEachKind) {
  const WordErrors errors = CountWordErrors("a b c d e f", " b x d  e f g h");
  EXPECT_EQ(std::vector({errors.words, errors.substitutions, errors.deletions, errors.insertions}),
            std::vector<int64_t>({6, 1, 1, 2}));
  EXPECT_EQ(CountWordErrors("", "a b").rate(), 2);
  EXPECT_EQ(CountWordErrors("a b", "").deletions, 2);
  EXPECT_EQ(WithoutCaseAndPunctuation("«Été», it’s ill-disposed, 'Да'!"),
            "été it's ill disposed да");
}

TEST(WordErrors, IsAMetric) {
  Random random(2);
  const auto sentence = [&] {
    std::string text;
    for (int count = random.Int(0, 7); count > 0; --count) text += random.Pick({"a ", "b ", "c "});
    return text;
  };
  const auto distance = [](auto& from, auto& to) { return CountWordErrors(from, to).errors(); };
  for (int trial = 0; trial < 200; ++trial) {
    const std::string a = sentence();
    const std::string b = sentence();
    const std::string c = sentence();
    EXPECT_EQ(distance(a, b) == 0, a == b);
    EXPECT_EQ(distance(a, b), distance(b, a));
    EXPECT_LE(distance(a, c), distance(a, b) + distance(b, c));
  }
}

}  // namespace
}  // namespace treadle::testing
