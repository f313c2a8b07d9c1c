// The loss on users' own schemas, and the calls on explicit graphs.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/fst/openfst_cost.h"
#include "tests/support/backends.h"
#include "tests/support/losses.h"
#include "treadle/base/error.h"
#include "treadle/loss/graphs.h"
#include "treadle/schema/schemas.h"

namespace treadle::testing {
namespace {

constexpr int kFrames = 4;
constexpr int kPositions = 3;
constexpr int kTokens = 4;
constexpr int kRows = kFrames * kPositions;

// Arcs that consume no frame lead upward, so the lattice has no cycle; the schema has some. Unit 0
// and the special symbol kTokens consume a frame.
Graph RandomUnitSchema(Random& random) {
  Graph schema{.states = random.Int(2, 6)};
  const int last = schema.states - 2;
  for (int count = random.Int(3, 14); count > 0; --count) {
    Arc arc{random.Int(0, last), random.Int(0, last), random.Pick({0, 0, kTokens})};
    if (arc.source < arc.destination) arc.unit = random.Pick({kEpsilon, 0, 1, 2, 3, kTokens + 1});
    if (arc.unit != kEpsilon) arc.position = random.Int(0, kPositions - 1);
    arc.weight = random.Int(-8, 2) / 4.0;
    schema.arcs.push_back(arc);
  }
  for (int count = 0; count < 2; ++count) {
    schema.arcs.push_back({random.Int(0, last), last + 1, kTerminal, -1, -1, -1, -0.5 * count});
  }
  return schema;
}

Graph RandomTemporalSchema(Random& random) {
  Graph schema{.states = kFrames + 2};
  for (int t = 0; t < kFrames; ++t) {
    for (const int unit : {kTokens + 1, 3, 2, 1, 1, 0, 0, kTokens, kEpsilon}) {
      const bool stays = unit > 0 && unit != kTokens;
      const int next = stays ? t : random.Int(t + 1, std::min(t + 2, kFrames));
      if (random.OneIn(5)) continue;
      schema.arcs.push_back({t, next, unit, unit < 0 ? -1 : t, -1, -1, random.Int(-4, 0) / 4.0});
    }
  }
  schema.arcs.push_back({kFrames, kFrames + 1, kTerminal});
  return schema;
}

// A batch of the caller's schemas, with kFrames frames each.
struct Own {
  std::vector<Graph> units;
  std::vector<Graph> temporals;
  Values logits;
  std::vector<int32_t> frames = std::vector<int32_t>(units.size(), kFrames);

  Transcripts transcripts() const {
    return {.logit_lengths = ViewOf(frames.data(), {std::ssize(frames)}),
            .unit_schemas = units,
            .temporal_schemas = temporals};
  }
  Tensor Place(Backend& backend) const {
    return CopyTo(backend,
                  ViewOf(logits.data(), {std::ssize(units), kFrames, kPositions, kTokens}));
  }
  LossResult Evaluate(Backend& backend, const std::string& words, bool gradients = false) const {
    return Loss(Options("blank=0 " + words))
        .Evaluate(backend, Logits{Place(backend)}, transcripts(), {.gradients = gradients});
  }
};

Own RandomOwn(Random& random, int batch) {
  std::vector<Graph> units;
  std::vector<Graph> temporals;
  for (int b = 0; b < batch; ++b) {
    units.push_back(RandomUnitSchema(random));
    temporals.push_back(RandomTemporalSchema(random));
  }
  return {units, temporals, random.Normal(int64_t{batch} * kRows * kTokens, 1)};
}

class ExplicitLattices : public BackendTest {
 protected:
  Values Get(const TensorView& tensor) { return ToVector<double>(backend(), tensor); }
};

TEST_P(ExplicitLattices, ABuiltInsOwnSchemaKeepsToABandAsItDoes) {
  ForEachSeed(0, 18, [&](unsigned seed) {
    Random random(seed);
    const std::array topologies = {"topology=star", "topology=w",
                                   "topology=bypass skip_token_mode=constant"};
    const Loss loss(Options(std::string("blank=0 ") + topologies[seed % 3]));
    Batch batch = RandomBatch(random, loss.options(), {.full = true});
    AddRandomBand(random, batch);
    std::vector<Graph> schemas;
    for (const auto& utterance : batch.utterances) {
      schemas.push_back(UnitSchema(
          loss.topology(), MakeVocabulary(loss.topology(), batch.shape[3], 0), utterance.labels));
    }
    const Tensor logits = Put(backend(), batch.logits, batch.shape, DType::kFloat64);
    PlacedTranscripts transcripts(backend(), batch);
    const Values expected = Get(loss.Evaluate(backend(), Logits{logits}, transcripts).losses);
    transcripts.unit_schemas = schemas;
    EXPECT_TRUE(
        Near(Get(loss.Evaluate(backend(), Logits{logits}, transcripts).losses), expected, 1e-9));
    EXPECT_REFUSED(Loss(Options("blank=0")).Evaluate(backend(), Logits{logits}, transcripts),
                   InvalidArgument, "temporal schema lacks");
  });
}

TEST_P(ExplicitLattices, RandomSchemasScoreAsInOpenFst) {
  Random random(3);
  const Own own = RandomOwn(random, emulated() ? 12 : 300);
  Values expected;
  for (auto at = own.logits.begin(); expected.size() < own.units.size(); at += kRows * kTokens) {
    expected.push_back(OpenFstCost(own.units[expected.size()], own.temporals[expected.size()],
                                   {at, at + kRows * kTokens}, kPositions, kTokens));
  }
  EXPECT_GT(std::ssize(expected), 2 * std::count(expected.begin(), expected.end(), kInf));
  EXPECT_TRUE(Near(Get(own.Evaluate(backend(), "log_probs").losses), expected, 1e-12));
  EXPECT_TRUE(Near(Get(own.Evaluate(backend(), "log_probs build=compose connect").losses), expected,
                   1e-12));
}

TEST_P(ExplicitLattices, GradientsMatchFiniteDifferences) {
  Random random(4);
  Own own = RandomOwn(random, emulated() ? 2 : 6);
  const auto total = [&] {
    const Values losses = Get(own.Evaluate(backend(), "zero_infinity").losses);
    return std::accumulate(losses.begin(), losses.end(), 0.0);
  };
  const auto check = [&](const TensorView& gradient, const std::vector<double*>& inputs) {
    const Values actual = Get(gradient);
    ASSERT_EQ(actual.size(), inputs.size());
    EXPECT_LT(*std::min_element(actual.begin(), actual.end()), -0.01);
    for (size_t i = 0; i < inputs.size(); i += emulated() ? 13 : 1) {
      const double kept = *inputs[i];
      *inputs[i] = kept + 1e-5;
      const double above = total();
      *inputs[i] = kept - 1e-5;
      EXPECT_NEAR(actual[i], (above - total()) / 2e-5, 1e-7) << i;
      *inputs[i] = kept;
    }
  };
  const auto weights = [](std::vector<Graph>& schemas) {
    std::vector<double*> all;
    for (Graph& schema : schemas) {
      for (Arc& arc : schema.arcs) all.push_back(&arc.weight);
    }
    return all;
  };
  std::vector<double*> logits;
  for (double& logit : own.logits) logits.push_back(&logit);
  const LossResult result = own.Evaluate(backend(), "", /*gradients=*/true);
  check(result.unit_weight_gradient, weights(own.units));
  check(result.temporal_weight_gradient, weights(own.temporals));
  check(result.logits_gradient, logits);
}

TEST_P(ExplicitLattices, ABuiltInsOwnSchemasGiveItsLossAndAlignment) {
  Random random(5);
  for (const std::string words : {"topology=rnnt", "topology=star", "topology=ctc", "hat"}) {
    SCOPED_TRACE(words);
    const Loss loss(Options("blank=0 " + words));
    const Batch batch = RandomBatch(random, loss.options(), {.labels = 3, .full = true});
    const Tensor logits = Put(backend(), batch.logits, batch.shape, DType::kFloat64);
    const PlacedTranscripts plain(backend(), batch);
    const auto units = BatchedGraphs(loss, backend(), plain, 6, GraphKind::kUnitSchema);
    const Transcripts own{.logit_lengths = plain.logit_lengths, .unit_schemas = units};
    const Wanted wanted{.gradients = true, .occupancies = true};
    const LossResult actual = loss.Evaluate(backend(), Logits{logits}, own, wanted);
    const LossResult expected = loss.Evaluate(backend(), Logits{logits}, plain, wanted);
    EXPECT_TRUE(Near(Get(actual.losses), Get(expected.losses), 1e-10));
    EXPECT_TRUE(Near(Get(actual.logits_gradient), Get(expected.logits_gradient), 1e-10));
    if (words == "topology=ctc") continue;  // Its steps share symbols, and its best paths tie.
    EXPECT_TRUE(Near(Get(actual.occupancies), Get(expected.occupancies), 1e-10));
    const auto arcs = [&](const Transcripts& transcripts) {
      Values all;
      for (const Alignment& alignment : loss.Align(backend(), Logits{logits}, transcripts)) {
        all.push_back(alignment.cost);
        for (const AlignedArc& arc : alignment.arcs) {
          if (arc.emits) all.insert(all.end(), {1.0 * arc.frame, 1.0 * arc.unit, arc.confidence});
        }
      }
      return all;
    };
    EXPECT_TRUE(Near(arcs(own), arcs(plain), 1e-6));
  }
}

TEST_P(ExplicitLattices, BadSchemasAreNamed) {
  const Graph good{4, {{0, 1, 1, -1, 0}, {1, 2, 2, -1, 1}, {2, 2, 0, -1, 2}, {2, 3, kTerminal}}};
  const auto run = [&](const Arc& extra, const std::string& words = "") {
    Own own{{good, good}, {}, Values(size_t{2} * kRows * kTokens)};
    own.units[1].arcs.push_back(extra);
    own.Evaluate(backend(), words);
  };
  EXPECT_REFUSED(run({2, 1, kEpsilon}), InvalidArgument, "utterance 1", "consumes no frame",
                 "1 -> 2", "2 -> 1");
  EXPECT_REFUSED(run({0, 1, 3}), InvalidArgument, "unit schema 1", "which position");
  EXPECT_REFUSED(run({0, 1, 3, -1, 3}), InvalidArgument, "utterance 1", "3 positions");
  EXPECT_REFUSED(run({0, 9, 3, -1, 0}), InvalidArgument, "unit schema 1", "does not exist");
  EXPECT_REFUSED(run({0, 1, 3, -1, 0}, "topology=bypass"), OptionError, "skip-token");

  Own own{{good},
          {TemporalSchema(Rnnt(), MakeVocabulary(Rnnt(), kTokens, 0), kFrames + 1)},
          Values(size_t{kRows} * kTokens)};
  EXPECT_REFUSED(own.Evaluate(backend(), ""), InvalidArgument, "reads frame 4");
}

TEST_P(ExplicitLattices, WeightedGraphsScoreToTheLossOfEveryTopology) {
  Random random(6);
  for (const std::string& words : kTopologies) {
    const std::string build = random.OneIn(2) ? " build=compose" : "";
    const Loss loss(Options(WithRandomBlank(random, words, 6) + build));
    const Batch batch = RandomBatch(random, loss.options(), {});
    const Tensor logits = Put(backend(), batch.logits, batch.shape, DType::kFloat64);
    const auto graphs =
        WeightedGraphs(loss, backend(), Logits{logits}, PlacedTranscripts(backend(), batch));
    Values losses = Get(ScoreGraphs(backend(), graphs).totals);
    for (double& total : losses) total = -total;
    EXPECT_TRUE(Near(losses, Expected(loss.options(), batch).losses, 1e-9)) << words << build;
  }
}

TEST_P(ExplicitLattices, OffsetsFindWhatTheArcsRead) {
  Random random(7);
  const Loss loss(Options("blank=2 topology=star skip_frame_penalty=-1 log_probs"));
  const Batch batch = RandomBatch(random, loss.options(), {.full = true});
  const Tensor logits = Put(backend(), batch.logits, batch.shape, DType::kFloat64);
  const PlacedTranscripts transcripts(backend(), batch);
  const auto graphs = BatchedGraphs(loss, backend(), transcripts, 6);
  const std::vector<int64_t> offsets = LogitOffsets(graphs, batch.shape);
  const std::vector<int32_t> indices = BatchIndices(graphs);
  size_t at = 0;
  for (int b = 0; const Graph& graph : WeightedGraphs(loss, backend(), Logits{logits}, transcripts,
                                                      /*use_graph_weight=*/false)) {
    for (const Arc& arc : graph.arcs) {
      EXPECT_EQ(arc.weight, offsets.at(at) < 0 ? 0 : batch.logits[offsets[at]]);
      EXPECT_EQ(indices.at(at++), b);
    }
    ++b;
  }
  EXPECT_EQ(at, offsets.size());
}

TEST_P(ExplicitLattices, GraphsAreScoredInAnyOrder) {
  // The paths 0 2 1 4 and 0 1 4 have probabilities 1/2 and 1/4. Nothing reaches state 3.
  const Graph graph{5, {{1, 4, kTerminal}, {2, 1, 0}, {3, 0, 0}, {0, 1, 0}, {0, 2, 0}}};
  const std::vector<Graph> graphs = {Graph{}, graph, Graph{2, {}}};
  const Values weights = {0, std::log(0.5), 7, std::log(0.25), 0};
  ScoreOptions options{.posteriors = true, .weights = ViewOf(weights.data(), {5})};
  const GraphScores sum = ScoreGraphs(backend(), graphs, options);
  EXPECT_TRUE(Near(Get(sum.totals), {-kInf, std::log(0.75), -kInf}, 1e-12));
  EXPECT_TRUE(Near(Get(sum.posteriors), {1, 2 / 3.0, 0, 1 / 3.0, 2 / 3.0}, 1e-12));
  options.tropical = true;
  const GraphScores best = ScoreGraphs(backend(), graphs, options);
  EXPECT_TRUE(Near(Get(best.totals), {-kInf, std::log(0.5), -kInf}));
  EXPECT_TRUE(Near(Get(best.posteriors), {1, 1, 0, 0, 1}));
}

TREADLE_ON_EVERY_BACKEND(ExplicitLattices);

}  // namespace
}  // namespace treadle::testing
