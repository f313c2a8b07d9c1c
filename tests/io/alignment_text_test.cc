// Token tables, words, and alignments as text.
#include <gtest/gtest.h>

#include <algorithm>

#include "tests/support/tensors.h"
#include "treadle/base/error.h"
#include "treadle/io/alignment_writer.h"
#include "treadle/io/input_file.h"
#include "treadle/io/tokenizer.h"
#include "treadle/io/words.h"

namespace treadle::testing {
namespace {

using Texts = std::vector<std::string>;

TEST(Tokens, EveryFormatGivesTheSameTable) {
  const TokenTable expected = {"<blk>", "7", " ", "▁the", "#0"};
  for (const char* text : {
           "<blk> 0\n7 1\n  2\n▁the 3\n#0 4\n",
           "\xEF\xBB\xBF#0\t4\r\n\r\n 2\r\n  7   1 \r\n<blk>\t0\r\n▁the 3",
           "0 <blk>\n1 7\n2  \n3 ▁the\n4 #0\n",
           "<blk>\r\n7\r\n \r\n▁the \r\n#0\r\n\r\n",
           "<blk>\t0\n7\t0\n \t-0\n▁the\t-1\n#0\t-2.5e1\n",
       }) {
    EXPECT_EQ(ParseTokens(text), expected) << text;
  }
  EXPECT_EQ(ParseTokens("2\n1\n0\n"), TokenTable({"2", "1", "0"}));
  EXPECT_EQ(ParseTokens("a 0\nc 2\n"), TokenTable({"a", "", "c"}));
  EXPECT_EQ(ParseTokens("[PAD]\n\"\n[UNK]\n"), TokenTable({"[PAD]", "\"", "[UNK]"}));
}

TEST(Tokens, NoIdIsGuessed) {
  EXPECT_REFUSED(ParseTokens("a 0\nb 1\nc\n", "t.txt"), InvalidArgument, "t.txt:3", "token id");
  EXPECT_REFUSED(ParseTokens("a 0\nb 1\nc 1\n"), InvalidArgument, ":3", "both \"b\" and \"c\"");
  EXPECT_REFUSED(ParseTokens("a 1\nb 99999999999\n"), InvalidArgument, ":2", "from 0 to");
  EXPECT_REFUSED(ParseTokens("a 16000000\n"), InvalidArgument, ":1", "from 0 to 262159");
  EXPECT_REFUSED(ParseTokens("a\n\nb\n"), InvalidArgument, ":2", "empty line");
  EXPECT_REFUSED(ParseTokens("# my tokens\na\nb\n"), InvalidArgument, ":1", "one token");
  EXPECT_REFUSED(ParseTokens("a\n\xE9\n"), InvalidArgument, ":2", "UTF-8");
  EXPECT_REFUSED(ParseTokens("{\"a\": 0, \"b\": 1}\n"), InvalidArgument, "JSON");
  EXPECT_REFUSED(ParseTokens("[\n\"a\",\n\"b\"\n]\n"), InvalidArgument, "JSON");
  EXPECT_REFUSED(ParseTokens("a,0\nb,1\nc,2\n"), InvalidArgument, "spaces or a tab");
  EXPECT_REFUSED(ParseTokens("the\n##s\n▁\n"), InvalidArgument, "NeMo", "tokenizer.vocab");
  EXPECT_EQ(ParseTokens("[UNK]\nthe\n##s\n").size(), 3U);
  EXPECT_REFUSED(ParseTokens("\n\n"), InvalidArgument, "no tokens");
}

TEST(Tokens, ASmallJsonTokenizerCannotAskForMuch) {
  const auto encode = [](const std::string& model, const std::string& normalizer = "null") {
    const std::string parts = R"("pre_tokenizer": null, "normalizer": )" + normalizer;
    return JsonTokenizer("{" + parts + R"(, "model": )" + model + "}", "t.json")->Encode("ab");
  };
  const std::string unigram = R"({"type": "Unigram", "vocab": [["?", 0], ["a", -1]], "unk_id": )";
  EXPECT_EQ(encode(unigram + "0}"), std::vector({1, 0}));
  EXPECT_REFUSED(encode(unigram + "2}"), InvalidArgument, "t.json", "unk_id is 2");
  EXPECT_REFUSED(encode(R"({"vocab": {"a": 4000000}})"), InvalidArgument, "the id 4000000");
  const std::string doubling =
      R"({"type": "Replace", "pattern": {"String": "a"}, "content": "aa"})";
  std::string bomb = R"({"type": "Sequence", "normalizers": [)" + doubling;
  for (int step = 0; step < 20; ++step) bomb += "," + doubling;
  EXPECT_REFUSED(encode(unigram + "0}", bomb + "]}"), InvalidArgument, "times as long");
}

TEST(Tokens, AJsonTokenizerSpellsAsHuggingFacesDoes) {
  const auto tokenizer =
      JsonTokenizer(ReadFile(TREADLE_TEST_DATA "/speech/parakeet/tokenizer.json"), "");
  EXPECT_EQ(tokenizer->Encode("ten\tof\u00A0clubs  "), std::vector({42, 31, 33}));
  EXPECT_EQ(tokenizer->Encode("café <pad>fit   Ω"), std::vector({25, 47, 21, 1, 30, 9, 18, 22, 0}));
  EXPECT_REFUSED(tokenizer->Encode(std::string(5 << 20, 'a')), InvalidArgument, "4 MiB");
}

TEST(Tokens, AnAccentMayBePartOfItsLetterOrFollowIt) {
  EXPECT_EQ(CharacterTokenizer({"e", "é"})->Encode("ee\u0301"), std::vector({0, 1}));
  EXPECT_EQ(CharacterTokenizer({"e", "\u0301"})->Encode("é"), std::vector({0, 1}));
  EXPECT_EQ(CountWordErrors("cafe\u0301", "café").errors(), 0);
  EXPECT_EQ(WithoutCaseAndPunctuation("नमस्ते। نعم، $5"), "नमस्ते نعم 5");
}

AlignedArc Label(int unit, int frame, float confidence = 1, bool emits = true, int frames = 0) {
  return {.frame = frame,
          .frames = frames,
          .unit = unit,
          .advances = true,
          .emits = emits,
          .confidence = confidence};
}

AlignedArc Stay(int unit, int frame, int frames = 1) {
  return {.frame = frame, .frames = frames, .unit = unit, .confidence = 0.5};
}

// The words of the table's tokens, said once each in order.
Texts WordsOf(const TokenTable& tokens) {
  Alignment alignment;
  for (int id = 0; id < std::ssize(tokens); ++id) alignment.arcs.push_back(Label(id, id));
  Texts words;
  for (const Segment& word : Segmenter(tokens).Cut(alignment).words) words.push_back(word.text);
  return words;
}

TEST(Words, FollowTheTablesOwnMarks) {
  EXPECT_EQ(WordsOf({"▁the", "▁", "c", "at", "|", "▁in▁a"}), Texts({"the", "cat|", "in", "a"}));
  EXPECT_EQ(WordsOf({"a", "b", " ", "c"}), Texts({"ab", "c"}));
  EXPECT_EQ(WordsOf({"a", "<space>", "b", "c"}), Texts({"a", "bc"}));
  EXPECT_EQ(WordsOf({"|", "A", "B", "|", "|", "C"}), Texts({"AB", "C"}));
  EXPECT_EQ(WordsOf({"tread", "##le", "|", "##"}), Texts({"treadle", "|", "##"}));
  EXPECT_EQ(WordsOf({"one", "two"}), Texts({"one", "two"}));
  EXPECT_EQ(WordsOf({"▁caf", "<0xC3>", "<0xA9>", "<0x20>", "<0xC3>"}), Texts({"café", "\uFFFD"}));
  EXPECT_EQ(WordsOf({"▁你", "<0xE5>", "<0xA5>", "<0xBD>", "，", "世界", "G", "PU", "了"}),
            Texts({"你", "好，", "世界", "GPU", "了"}));
  EXPECT_EQ(WordsOf({"▁안", "녕", "▁하"}), Texts({"안녕", "하"}));
  EXPECT_EQ(WordsOf({"cat", "##s", "on", "▁", "##x"}), Texts({"cats", "on", "x"}));
  EXPECT_EQ(
      WordsOf({"说", "：", "“", "好", "”", "。", "「", "時", "々", "1", "2", "号", "ok", "I"}),
      Texts({"说：", "“好”。", "「時々", "12", "号", "ok", "I"}));
}

// The table's tokens in order, one in every so many frames of 0.1 s.
std::string Spoken(AlignmentFormat format, const TokenTable& tokens, int frames = 1) {
  Alignment path;
  for (int id = 0; id < std::ssize(tokens); ++id) path.arcs.push_back(Label(id, id * frames));
  return AlignmentWriter({format, format == AlignmentFormat::kCtm, tokens, 0.1}).Format("u", path);
}

TEST(Words, LastOnlyAsLongAsWhatIsSpoken) {
  for (const char* mark : {".\"", "]", "।", "؟"}) {
    EXPECT_EQ(Spoken(AlignmentFormat::kCtm, {"▁(", "a", mark}, 10),
              "u 1 1.000 0.100 (a" + std::string(mark) + " 1.0000\n");
  }
  EXPECT_EQ(Spoken(AlignmentFormat::kCtm, {"▁5", "%"}), "u 1 0.000 0.200 5% 1.0000\n");
}

TEST(AlignmentText, CuesEndWithSentencesAndHaveNoSpacesInChinese) {
  EXPECT_EQ(
      Spoken(AlignmentFormat::kSrt, {"▁(Mr.", "▁X.\"", "▁a", "▁?", "▁»", "▁b।", "▁你", "▁好"}),
      "1\n00:00:00,000 --> 00:00:00,200\n(Mr. X.\"\n\n"
      "2\n00:00:00,200 --> 00:00:00,500\na ? »\n\n"
      "3\n00:00:00,500 --> 00:00:00,600\nb।\n\n"
      "4\n00:00:00,600 --> 00:00:00,800\n你好\n\n");
}

TEST(Words, KeepEveryLetterAndCoverTheirTokens) {
  const TokenTable tokens = {"▁a", "b", "▁", "c▁d", "好", "<0x41>"};
  const Texts letters = {"a", "b", "", "cd", "好", "A"};
  Random random(1);
  for (int round = 0; round < 200; ++round) {
    Alignment alignment;
    std::string said;
    for (int frame = 0; frame < 12; frame += random.Int(0, 3)) {
      alignment.arcs.push_back(Label(random.Int(0, 5), frame, random.Int(0, 8) / 8.0F));
      said += letters[alignment.arcs.back().unit];
    }
    std::string joined;
    for (const Segment& word : Segmenter(tokens).Cut(alignment).words) {
      joined += word.text;
      const auto arcs = std::span(alignment.arcs).subspan(word.position, word.labels);
      EXPECT_EQ(word.frame, arcs.front().frame);
      EXPECT_EQ(word.frame + word.frames, arcs.back().frame + 1);
      EXPECT_EQ(word.confidence, std::ranges::min(arcs, {}, &AlignedArc::confidence).confidence);
    }
    EXPECT_EQ(joined, said);
  }
}

// Two skipped frames, a label with a repeat, a skipped label, a label, and a jump to the end.
const Alignment kPath = {
    .cost = 2.5,
    .loss = 1,
    .arcs = {Stay(-1, 0), Stay(-1, 1), Label(1, 2, 0.75, true, 1), Stay(1, 3), Stay(0, 4),
             Label(2, 5, 0.25, false), Label(3, 5), Stay(0, 5), Stay(-1, 6, 4)}};
const TokenTable kTokens = {"<blk>", "▁\"a", "\\", "▁好"};

std::string Text(AlignmentFormat format, bool words, const Alignment& alignment = kPath) {
  return AlignmentWriter({format, words, kTokens, 0.04}).Format("u 1", alignment);
}

TEST(AlignmentText, TsvHasOneLinePerLabelOrWord) {
  EXPECT_EQ(AlignmentWriter({}).Format("0", kPath),
            "0\t0\t1\t2\t2\t0.7500\temitted\t0-1\n"
            "0\t1\t2\t5\t1\t0.2500\tskipped\t-\n"
            "0\t2\t3\t5\t1\t1.0000\temitted\t6-9\n");
  EXPECT_EQ(Text(AlignmentFormat::kTsv, true),
            "u 1\t0\t\"a\\\t2\t2\t0.2500\tpartial\t0-1\t0.080\t0.160\n"
            "u 1\t2\t好\t5\t1\t1.0000\temitted\t6-9\t0.200\t0.240\n");
}

TEST(AlignmentText, CtmIsInOrderOfTime) {
  EXPECT_EQ(Text(AlignmentFormat::kCtm, false),
            "u␣1 1 0.000 0.080 <skipped> 0.0000\n"
            "u␣1 1 0.080 0.080 ▁\"a 0.7500\n"
            "u␣1 1 0.200 0.040 \\ 0.0000\n"
            "u␣1 1 0.200 0.040 ▁好 1.0000\n"
            "u␣1 1 0.240 0.160 <skipped> 0.0000\n");
}

TEST(AlignmentText, TsvMergesSkippedFramesThatTouch) {
  const Alignment path = {.arcs = {Stay(-1, 0), Label(1, 1), Stay(-1, 1, 2), Stay(-1, 4)}};
  EXPECT_TRUE(AlignmentWriter({}).Format("0", path).ends_with("\t0-2,4-4\n"));
}

TEST(AlignmentText, TextGridMarksWhatIsSkipped) {
  const std::string grid = Text(AlignmentFormat::kTextGrid, false);
  for (const char* text : {R"("<partial>""a\")", R"("<skipped>\")", R"("<skipped>")", R"("好")"}) {
    EXPECT_NE(grid.find(text), std::string::npos) << text;
  }
}

TEST(AlignmentText, JsonSaysWhenThereIsNoPath) {
  EXPECT_EQ(Text(AlignmentFormat::kJsonLines, false, {kInf, 0, {}}),
            R"({"id":"u 1","aligned":false,"cost":null,"loss":null,"tokens":[],"words":[],)"
            "\"skipped_frames\":[]}\n");
}

TEST(AlignmentText, RefusesWhatItCannotGive) {
  EXPECT_REFUSED(AlignmentWriter({.words = true}), OptionError, "needs tokens");
  EXPECT_REFUSED(AlignmentWriter({.format = AlignmentFormat::kCtm}), OptionError, "frame_shift");
  EXPECT_REFUSED(AlignmentWriter({.frame_shift = 0}), OptionError, "frame_shift is 0");
  EXPECT_REFUSED(
      AlignmentWriter({.format = AlignmentFormat::kCtm, .frame_shift = 1}).Format("", kPath),
      InvalidArgument, "id is empty");
  EXPECT_REFUSED(Segmenter({"a", "b"}).Cut(kPath), InvalidArgument, "id 2", "position 1");
}

}  // namespace
}  // namespace treadle::testing
