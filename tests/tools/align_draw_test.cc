// `treadle align` and `treadle draw`, as a user runs them.
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "tests/support/batches.h"
#include "tests/support/command.h"
#include "treadle/io/tensor_file.h"

namespace treadle::testing {
namespace {

class Tools : public ::testing::Test {
 protected:
  Tools() {
    folder_.Write("tokens.txt", "<blk> 0\r\n▁\"好 1\r\n\\ 2\r\nx 3\r\ny 4\r\n");
    Save("sure.npz", MakeBatch({{3, {1, 2}}}, 5, ConfidentLogit));
  }

  // Every utterance has the same number of labels.
  void Save(std::string_view name, const Batch& batch) const {
    std::vector<int> targets;
    std::vector<int> frames;
    for (const Utterance& utterance : batch.utterances) {
      targets.insert(targets.end(), utterance.labels.begin(), utterance.labels.end());
      frames.push_back(utterance.frames);
    }
    const int64_t count = batch.shape[0];
    const std::vector<int> labels(count, batch.positions() - 1);
    OutputFile file(folder_.Path(name));
    WriteTensors(file, TensorFormat::kNpz,
                 {{"logits", ViewOf(batch.logits.data(), batch.shape)},
                  {"targets", ViewOf(targets.data(), {count, labels[0]})},
                  {"logit_lengths", ViewOf(frames.data(), {count})},
                  {"target_lengths", ViewOf(labels.data(), {count})}});
    file.Commit();
  }

  std::string Out(std::string_view script) const {
    const Finished outcome = folder_.Run(script);
    EXPECT_EQ(outcome.status, 0) << script << '\n' << outcome.err;
    return outcome.out;
  }

  void ExpectFailure(std::string_view script, int status, std::string_view message) const {
    const Finished outcome = folder_.Run(script);
    EXPECT_EQ(outcome.status, status) << script;
    EXPECT_TRUE(Contains(outcome.err, message)) << outcome.err;
  }

  TempFolder folder_;
};

TEST_F(Tools, AlignGivesLabelsAndWords) {
  EXPECT_EQ(Out("treadle align sure.npz --blank 0"),
            "0\t0\t1\t1\t1\t1.0000\temitted\t-\n0\t1\t2\t1\t1\t1.0000\temitted\t-\n");
  const std::string named =
      "treadle align sure.npz --blank 0 --tokens tokens.txt --frame-shift 0.04";
  EXPECT_EQ(Out(named + " --words -o a.ctm && cat a.ctm"), "0 1 0.040 0.040 \"好\\ 1.0000\n");
  const auto line = nlohmann::json::parse(Out(named + " --format jsonl"));
  EXPECT_EQ(line["tokens"][1]["text"], "\\");
  EXPECT_EQ(line["words"][0]["text"], "\"好\\");
  EXPECT_EQ(line["words"][0]["end"], 0.08);
  ExpectFailure(named + " -o tokens.txt", 2, "overwrite");
  ExpectFailure("treadle align sure.npz --blank 0 --words", 2, "needs tokens");
}

TEST_F(Tools, AlignFindsErrorsInATranscript) {
  // Label 1 is said at frame 1, something else at frames 3 and 4, and label 2 never.
  Save("wrong.npz", MakeBatch({{7, {1, 2}}}, 5, [](int t, int u, int v) {
         const int said = t == 1 && u == 0 ? 1 : t == 3 || t == 4 || (t == 5 && u == 1) ? 4 : 0;
         return v == said ? 20 : 0;
       }));
  EXPECT_EQ(
      Out("treadle align wrong.npz --blank 0 --topology target-robust --skip-frame-penalty -3 "
          "--skip-token-penalty -3 --skip-token-mode constant | cut -f 3,7 | tr '\\t\\n' '  '"),
      "1 emitted 2 skipped ");
  EXPECT_EQ(
      Out("treadle align wrong.npz --blank 0 --topology target-robust --skip-frame-penalty -3 "
          "--skip-token-penalty -3 --frame-shift 1 --format ctm | grep skipped"),
      "0 1 3.000 2.000 <skipped> 0.0000\n");
}

TEST_F(Tools, AlignNamesAnUtteranceWithNoPathAndKeepsTheRest) {
  Save("short.npz", MakeBatch({{1, {1, 2}}, {2, {1, 2}}}, 5, RaggedLogit));
  const std::string command = "treadle align short.npz --blank 0 --topology modified";
  ExpectFailure(command + " -o out.tsv", 1, "utterance 0 has no path");
  EXPECT_EQ(Out("cut -f 1-4 out.tsv"), "1\t0\t1\t0\n1\t1\t2\t1\n");
  EXPECT_EQ(Out(command + " --zero-infinity"), folder_.Read("out.tsv"));
  EXPECT_TRUE(
      Contains(Out("treadle draw heatmap short.npz --blank 0 --topology modified"), "no path"));
}

TEST_F(Tools, DrawTakesItsFormatFromTheName) {
  Out("for name in a.svg a.PNG a.pdf a.dot a.html; do treadle draw sure.npz --blank 0 -o $name || "
      "exit; done; treadle draw heatmap sure.npz --blank 0 -o b.png");
  EXPECT_TRUE(Contains(folder_.Read("a.svg"), "<svg"));
  EXPECT_TRUE(folder_.Read("a.PNG").starts_with("\x89PNG"));
  EXPECT_TRUE(folder_.Read("b.png").starts_with("\x89PNG"));
  EXPECT_TRUE(folder_.Read("a.pdf").starts_with("%PDF"));
  EXPECT_TRUE(folder_.Read("a.html").starts_with("<!DOCTYPE html>"));
  EXPECT_FALSE(Contains(folder_.Read("a.html"), "http"));
  EXPECT_EQ(Out("dot -Tplain a.dot | grep -c ^node"), "11\n");
  ExpectFailure("treadle draw sure.npz --blank 0 -o a.gif", 2, "expected dot, svg");
  ExpectFailure("treadle draw sure.npz --blank 0 --utterance 1", 2, "utterance is 1");
  ExpectFailure("treadle draw", 2, "say what to draw");
}

TEST_F(Tools, DrawNeedsNoBatch) {
  const std::string sizes = " --targets 1,2 --frames 3 --vocab-size 5 --blank 0 --format dot";
  const std::string nodes = " | dot -Tplain | grep -c ^node";
  EXPECT_EQ(Out("treadle draw unit" + sizes + nodes), "4\n");
  EXPECT_EQ(Out("treadle draw temporal" + sizes + nodes), "5\n");
  EXPECT_EQ(Out("treadle draw lattice" + sizes + nodes), "11\n");
  EXPECT_TRUE(Contains(Out("treadle draw topology --topology ctc"), "reads previous&#45;label"));
}

TEST_F(Tools, DrawReadsGraphFiles) {
  Out("treadle lattice sure.npz --utterance 0 --blank 0 --tokens tokens.txt -o l.fst");
  const std::string lattice = Out("treadle draw l.fst");
  EXPECT_TRUE(Contains(lattice, ">▁&quot;好<") && Contains(lattice, ">best path"));
  EXPECT_TRUE(Contains(Out("treadle draw l.fst --blank 0"), ">blank"));
  EXPECT_TRUE(Contains(Out("cat l.fst | treadle draw heatmap -"), "T = 3, U = 2, loss 0.00"));
  Out(R"(printf '2 0 1 1 0.5\n0 1 0 7\n0 0 3 3\n1\n' | fstcompile --keep_state_numbering > f.fst)");
  const std::string foreign = Out("treadle draw f.fst");
  EXPECT_TRUE(Contains(foreign, ">ε:7<") && Contains(foreign, ">3<"));
  ExpectFailure("treadle draw heatmap f.fst", 1, "not a lattice");
}

TEST_F(Tools, DrawLeavesAnEarlierPictureWhenItCannotDraw) {
  folder_.Write("a.svg", "earlier");
  ExpectFailure("treadle draw --targets 1 --frames 99999999 --vocab-size 2 --blank 0 -o a.svg", 1,
                "heat map");
  ExpectFailure("t=$(type -P treadle); PATH=$PWD $t draw topology -o a.svg", 1, "install Graphviz");
  EXPECT_EQ(folder_.Read("a.svg"), "earlier");
}

}  // namespace
}  // namespace treadle::testing
