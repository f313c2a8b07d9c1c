// treadle schema, lattice, compose and score, in pipes with OpenFst's own programs.
#include <gtest/gtest.h>

#include <cmath>
#include <sstream>

#include "tests/support/command.h"

namespace treadle::testing {
namespace {

// The utterance in stored.npz has these lengths and labels, and this loss.
constexpr std::string_view kPrelude = R"(set -e
flags='--targets 1,2 --frames 3 --vocab-size 5 --blank 0'
batch="$DATA/tensors/stored.npz --blank 0"
total() { fstshortestdistance --reverse --delta=0 "$@" | awk -v s=${start:-0} '$1 == s { print $2 }'; }
)";
constexpr double kLoss = 7.050641;

class GraphCommands : public ::testing::Test {
 protected:
  Finished Run(std::string_view script) { return folder_.Run(std::string(kPrelude) += script); }

  std::string Output(std::string_view script) {
    const Finished outcome = Run(script);
    EXPECT_EQ(outcome.status, 0) << script << "\n" << outcome.out << outcome.err;
    return outcome.out;
  }

  // Expects `count` lines, each of which ends with `value`.
  void ExpectLines(std::string_view script, int count, double value) {
    std::istringstream lines(Output(script));
    for (std::string line; std::getline(lines, line); --count) {
      EXPECT_NEAR(std::stod(line.substr(line.rfind('\t') + 1)), value, 2e-5) << line;
    }
    EXPECT_EQ(count, 0) << script;
  }

  void ExpectRefused(std::string_view script, std::string_view part, int status = 1) {
    const Finished outcome = Run(script);
    EXPECT_EQ(outcome.status, status) << script;
    EXPECT_TRUE(Contains(outcome.err, part)) << outcome.err;
  }

  TempFolder folder_;
};

TEST_F(GraphCommands, PrintArcsAsText) {
  const std::string small = " --targets 1 --frames 2 --vocab-size 2 --blank 0";
  EXPECT_EQ(Output("treadle schema unit" + small),
            "0 0 0 0 0\n0 1 1 1 0\n1 1 0 0 1\n1 2 -1 -1 -1\n");
  EXPECT_EQ(Output("treadle schema temporal" + small),
            "0 1 0 0\n0 0 1 0\n1 2 0 1\n1 1 1 1\n2 3 -1 -1\n");
  EXPECT_EQ(Output("treadle lattice" + small),
            "0 1 0 0 0\n0 2 1 0 0\n1 3 1 1 0\n2 3 0 0 1\n3 4 0 1 1\n4 5 -1 -1 -1\n");
  EXPECT_EQ(Output("treadle lattice --targets '' --frames 1 --vocab-size 2 --blank 0 --format k2"),
            "0 1 0 0 0 0\n1 2 -1 -1 -1 0\n2\n");
}

TEST_F(GraphCommands, EveryFormOfAWeightedLatticeScoresToTheLoss) {
  ExpectLines(R"(
    for format in text k2 fst fst-text far; do
      treadle lattice $batch --utterance 0 --format $format | treadle score -
    done
    treadle lattice $batch -o a.fst
    treadle lattice $batch --arc-type log -o log.fst
    treadle lattice $batch --arc-type standard --format fst | treadle score - --semiring log
    fstconvert --fst_type=const --fst_align a.fst const.fst
    treadle score const.fst log.fst
    fstprint a.fst | treadle score -
    treadle lattice $batch --format fst-text | fstcompile --arc_type=log64 | total
    total a.fst)",
              11, kLoss);
  ExpectLines(R"(
    treadle score a.fst --semiring tropical
    treadle lattice $batch --arc-type standard --format fst | tee standard.fst | total
    treadle score standard.fst)",
              3, 8.233418);
}

TEST_F(GraphCommands, ABareLatticeKeepsItsPenaltiesAsText) {
  // Six paths. Each of the first two frames is left by a blank or a skip.
  ExpectLines("treadle lattice $flags --topology star --skip-frame-penalty -2 | treadle score -", 1,
              -std::log(6 * std::pow(1 + std::exp(-2), 2)));
}

TEST_F(GraphCommands, CompositionKeepsToOneSemiring) {
  ExpectLines(R"(
    treadle schema unit $flags --arc-type standard -o unit.fst
    treadle schema temporal $flags --arc-type standard -o temporal.fst
    treadle compose unit.fst temporal.fst --format fst | treadle score -
    treadle compose unit.fst temporal.fst | treadle score - --semiring tropical
    treadle schema unit $flags | treadle compose - temporal.fst --format fst | treadle score -)",
              3, 0);
  ExpectRefused("treadle schema temporal $flags --format fst | treadle compose unit.fst -",
                "standard arcs and the second has log64");
}

TEST_F(GraphCommands, OpenFstComposesOurSchemasToOurLattice) {
  folder_.Write("tokens.txt", "<blk>\n\"\n\xE2\x96\x81the\n\\\n</script>\n");
  Output(R"(
    attributes() { treadle score - --posteriors | cut -f 4-6 | sort; }
    for more in '' '--topology w --eps-weight -1 --tokens tokens.txt' '--topology ctc'; do
      treadle schema unit $flags $more -o unit.fst
      treadle schema temporal $flags $more -o temporal.fst
      fstcompose unit.fst temporal.fst theirs.fst
      treadle compose unit.fst temporal.fst --connect -o ours.fst
      diff <(fstprint theirs.fst | cut -f 3- | sort) <(fstprint ours.fst | cut -f 3- | sort)
      fstinfo ours.fst | grep -c '# of input/output epsilons  *0$'
      fstdraw ours.fst > ours.dot
    done
    treadle lattice $flags | cut -d ' ' -f 3-5 | tr ' ' '\t' | sort > expected
    treadle lattice $flags --format fst | fstprint | fstcompile --arc_type=log | attributes | diff expected -
    for format in text k2 fst-text; do
      treadle schema unit $flags --format $format > unit
      treadle schema temporal $flags --format $format | treadle compose unit - --connect |
        attributes | diff expected -
    done)");
  EXPECT_TRUE(Contains(Output("treadle lattice $flags --tokens tokens.txt --format fst | fstprint"),
                       "\xE2\x96\x81the@1\tt0"));
}

TEST_F(GraphCommands, ForeignFstsScoreAsInOpenFst) {
  folder_.Write("a.txt", "3 1 0 0 0.5\r\n3 0 a b 1\r\n\r\n1 0 b 0\r\n0 2 a a 0.25\r\n0 2\r\n2 1.5");
  folder_.Write("names", "0 0\na 1\nb 2\n");
  const std::string compile =
      "tr -d '\\r' < a.txt | fstcompile --keep_state_numbering "
      "--isymbols=names --osymbols=names --keep_isymbols ";
  ExpectLines(compile + "> std.fst; treadle score std.fst; start=3 total std.fst", 2, 2.25);
  const double sum = -std::log((std::exp(-0.5) + std::exp(-1)) * (std::exp(-2) + std::exp(-1.75)));
  ExpectLines(compile + R"(--arc_type=log > a.fst
    start=3 total a.fst
    treadle score a.txt --isymbols names --osymbols names
    cp a.fst b.fst
    for type in sttable stlist; do
      farcreate --far_type=$type a.fst b.fst a.far
      cat a.far | treadle score -
    done)",
              6, sum);
  EXPECT_EQ(Output("treadle score std.fst --posteriors | cut -f 2,3,7 | grep '1$' | sort"),
            "0\t2\t1\n1\t0\t1\n2\t4\t1\n3\t1\t1\n");
  Output(R"(
    printf '0 0 1 2 0.5\n0 1 2 1\n1 1 0 2 1\n1 0.125\n' | fstcompile --arc_type=log |
      fstarcsort > b.fst
    printf '0 1 2 1\n1 2 1 1\n2\n' | fstcompile --arc_type=log | fstcompose b.fst - c.fst
    fstinvert c.fst d.fst
    diff <(fstcompose c.fst d.fst | fstprint) \
         <(treadle compose c.fst d.fst --connect --format fst | fstprint))");
}

TEST_F(GraphCommands, ArchivesOfSchemasServeTheLoss) {
  ExpectLines(R"(
    treadle schema unit $batch -o unit.far
    treadle schema temporal $batch -o temporal.far
    treadle loss $batch --unit-schema unit.far --temporal-schema temporal.far
    farextract --filename_suffix=.fst unit.far
    treadle loss $batch --unit-schema 0.fst
    treadle lattice $batch --unit-schema 0.fst | treadle score -)",
              3, kLoss);
  EXPECT_EQ(Output("treadle align $batch --unit-schema unit.far | cut -f 1-3"),
            "0\t0\t1\n0\t1\t2\n");
  ExpectLines("treadle compose unit.far temporal.far --format far | treadle score -", 1,
              -std::log(6));
  // The transcript is "1 2" or just "1", which scores more than either.
  folder_.Write("two.txt",
                "0 0 100001 1\n0 1 100002 2\n1 1 200001 1\n1 2 200003 3\n"
                "2 2 300001 1\n2\n1 0.5\n");
  const std::string shorter =
      Output("grep -v '^2$' two.txt | treadle loss $batch --unit-schema - | cut -f 2");
  ExpectLines("treadle loss $batch --unit-schema two.txt", 1,
              -std::log(std::exp(-kLoss) + std::exp(-std::stod(shorter))));
}

TEST_F(GraphCommands, NumberedKeysAreTakenInTheOrderOfTheirNumbers) {
  Output(R"(
    treadle bench --workload tiny --batch 11 --frames 4 --labels 2 --blank 0 --save batch.npz
    treadle schema unit batch.npz --blank 0 -o unit.far
    farextract unit.far
    for key in 0?; do mv $key utt${key#0}.fst; done
    mv 10 utt10.fst
    farcreate $(LC_ALL=C ls utt*.fst) unit.far
    diff <(treadle loss batch.npz --blank 0 --build compose) \
         <(treadle loss batch.npz --blank 0 --unit-schema unit.far))");
}

TEST_F(GraphCommands, APrintedTemplateGivesTheSameLoss) {
  Output(R"(
    more='--topology target-robust --skip-frame-penalty -0.5 --skip-token-penalty -1'
    treadle schema template $more > mine.txt
    diff <(treadle loss $batch $more) <(treadle loss $batch --topology-file mine.txt))");
}

TEST_F(GraphCommands, TextIsReadAsPeopleSaveIt) {
  ExpectLines(R"(
    for format in text k2 fst-text; do
      treadle lattice $batch --format $format > clean
      { printf '\xef\xbb\xbf\n'; sed 's/$/\r/' clean; } > 'größe 1'
      sed 's/ /\t /g; s/^/ /; s/$/ \n/' clean > spaced
      tr '\n' '\r' < clean > old-mac
      head -c -1 clean > unended
      treadle score 'größe 1' spaced old-mac unended
    done)",
              12, kLoss);
  EXPECT_EQ(
      Output(R"(printf '0 1 a é 0.5\n1\n' > a.txt; printf '\xef\xbb\xbfa 1\r\n\r\né\t2' > names
                      treadle score a.txt --isymbols names --osymbols names)"),
      "a.txt\t0.5\n");
}

TEST_F(GraphCommands, ALatticeWithNoArcsHasNoPathInAnyForm) {
  EXPECT_EQ(Output(R"(for format in k2 fst fst-text; do
    treadle lattice --targets 1,2 --frames 1 --vocab-size 3 --blank 0 --topology modified \
      --build compose --connect --format $format | treadle score -; done)"),
            "-\tinf\n-\tinf\n-\tinf\n");
}

TEST_F(GraphCommands, K2sFormHasNoInfiniteWeight) {
  ExpectLines(R"(treadle lattice $batch --topology star --skip-frame-penalty=-inf --format k2 > a
                 test $(grep -c inf a) = 0; treadle score a)",
              1, kLoss);
}

TEST_F(GraphCommands, ConstFstsOfEveryArcTypeAreRead) {
  ExpectLines(R"(
    for type in standard log log64; do
      for align in false true; do
        treadle lattice $batch --arc-type $type --format fst |
          fstconvert --fst_type=const --fst_align=$align - a.fst
        treadle score a.fst --semiring log
      done
    done)",
              6, kLoss);
}

TEST_F(GraphCommands, AnFstsCountsAndOffsetsAreNotBelieved) {
  Output(R"(printf '0 0 1 1\n' | fstcompile | fstconvert --fst_type=const - const.fst
    printf '0 1 1\n1\n' | fstcompile --acceptor | fstconvert --fst_type=compact_acceptor - compact.fst
    printf 'a\nb\nc\n' | treadle lattice $flags --tokens - -o named.fst)");
  const auto refuse = [&](const std::string& name,
                          std::initializer_list<std::pair<int, std::string>> edits) {
    std::string bytes = folder_.Read(name);
    for (const auto& [at, part] : edits) bytes.replace(at, part.size(), part);
    folder_.Write("bad", bytes);
    ExpectRefused("treadle score bad", "bad: the FST is cut short or damaged");
  };
  // Where the only state's arcs begin; and no count of states, with an endless symbol table.
  refuse("const.fst", {{69, "\x7F\x7F\x7F\x7F"}});
  refuse("named.fst", {{47, std::string(8, '\xFF')}, {67, "\xFF\xFF\xFF\x7F"}});
  ExpectRefused("treadle score compact.fst", "expected vector or const");
  ExpectRefused("printf '0 1 1 1 1 0.5\\n1 2 1 1 1 0.2' | treadle score -", "cut short");
  ExpectRefused("printf '0 1 1 2147483647 0\\n1 2 -1 -1 -1\\n' | treadle score -", "line 1");
}

TEST_F(GraphCommands, AbsurdSizesAreRefusedBeforeTheyTakeMemory) {
#ifdef TREADLE_SANITIZED
  GTEST_SKIP() << "a sanitizer's shadow memory is past any ulimit";
#endif
  const std::string limited = "ulimit -d 1000000; OMP_NUM_THREADS=1 treadle ";
  const std::string sizes = " --targets 1,2 --vocab-size 300000 --blank 0 --frames ";
  ExpectRefused(limited + "lattice --build compose" + sizes + "300000000", "2^30");
  ExpectRefused(limited + "lattice -o a.svg" + sizes + "100000000", "heat map");
  ExpectRefused(limited + "lattice --format dot" + sizes + "100000000", "heat map");
  ExpectRefused(limited + "draw temporal" + sizes + "3000", "too many to draw");
  ExpectRefused("truncate -s 2G zeros; treadle score zeros", "limit of 1024 MiB");
}

TEST_F(GraphCommands, BadInputIsNamedAndLosesNothing) {
  Output("treadle lattice $batch -o a.fst; treadle lattice $batch -o a.far; cp a.fst kept");
  ExpectRefused("printf '2 0 1 1\\n0 1 1 1\\n1 0 1 1\\n1\\n' | treadle score -", "0 -> 1");
  ExpectRefused("printf '0 1 1 1\\n1 2 x 1\\n' | treadle score -", "line 2");
  ExpectRefused("printf '0 999999999 1 1\\n' | treadle score -", "out of range");
  ExpectRefused("treadle score - < /dev/null", "empty");
  ExpectRefused("head -c 200 a.fst | treadle score -", "cut short");
  ExpectRefused(
      "fstconvert --fst_type=const a.fst b.fst; printf '\\x7f\\x7f\\x7f\\x7f' | "
      "dd of=b.fst bs=1 seek=94 conv=notrunc; treadle score b.fst",
      "damaged");
  ExpectRefused("head -c 200 a.far | treadle score -", "cut short");
  ExpectRefused("treadle score $DATA/tensors/logits.npy", "neither");
  ExpectRefused("printf '0 0 100002 2\\n0\\n' | treadle loss $batch --unit-schema -",
                "consumes no frame");
  ExpectRefused("treadle lattice --targets 1,0 --frames 3 --vocab-size 3 --blank 0 -o a.fst",
                "is the blank");
  ExpectRefused("treadle lattice --targets 1 --frames 999999999 --vocab-size 3 --blank 0", "2^30");
  ExpectRefused("treadle lattice $flags --label-stride 2 -o a.fst", "label stride");
  ExpectRefused("treadle lattice $batch --utterance 1", "utterance", 2);
  ExpectRefused("treadle compose a.fst a.fst -o a.fst", "overwrite", 2);
  EXPECT_EQ(folder_.Read("a.fst"), folder_.Read("kept"));
}

}  // namespace
}  // namespace treadle::testing
