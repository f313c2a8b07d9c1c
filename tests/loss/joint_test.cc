// The fused joint, against the oracle's unfused one.
#include "tests/oracle/joint.h"

#include <omp.h>

#include <algorithm>
#include <cmath>

#include "tests/loss/simd_targets.h"
#include "tests/support/backends.h"
#include "tests/support/losses.h"
#include "treadle/api/open.h"
#include "treadle/base/error.h"

namespace treadle::testing {
namespace {

using oracle::JointTensors;
constexpr std::array kMembers = {&JointTensors::encoder, &JointTensors::predictor,
                                 &JointTensors::weight, &JointTensors::bias};
constexpr std::array kNames = {"encoder", "predictor", "weight", "bias"};

struct Case {
  std::string words;
  Batch batch;  // Its logits are not used.
  oracle::Joint joint;
  Layout layout;
  std::array<bool, 4> wanted = {true, true, true, true};
  bool has_bias = true;
  double dropout = 0;
  int seed = 0;

  std::array<Shape, 4> shapes() const {
    const Shape& s = batch.shape;
    return {Shape{s[0], s[1], joint.hidden}, Shape{s[0], s[2], joint.hidden},
            Shape{s[3], joint.hidden}, Shape{s[3]}};
  }
};

struct JointOutcome {
  Values losses;
  JointTensors gradients;
};

// The padding of the encoder and the predictor is NaN. A `gain` of 10 makes the posterior peaked.
Case MakeCase(Random& random, const std::string& words, const Sizes& sizes, int hidden,
              DType dtype = DType::kFloat32, double gain = 2) {
  Case made{words, RandomBatch(random, Options(words), sizes), {}, {dtype}};
  const Shape& shape = made.batch.shape;
  made.joint = {static_cast<int>(shape[1]), static_cast<int>(shape[2]), hidden,
                random.Pick({"relu", "tanh", "sigmoid"})};
  JointTensors& inputs = made.joint.inputs;
  for (int i = 0; i < 4; ++i) {
    const double deviation = kMembers[i] == &JointTensors::weight ? gain / std::sqrt(hidden) : 1;
    inputs.*kMembers[i] = Rounded(random.Normal(made.shapes()[i].elements(), deviation), dtype);
  }
  const auto pad = [&](Values& values, int64_t b, int64_t rows, int64_t used) {
    std::fill(values.begin() + (b * rows + std::min(used, rows)) * hidden,
              values.begin() + (b + 1) * rows * hidden, kNotANumber);
  };
  for (int b = 0; b < shape[0]; ++b) {
    pad(inputs.encoder, b, shape[1], made.batch.utterances[b].frames);
    pad(inputs.predictor, b, shape[2], std::ssize(made.batch.utterances[b].labels) + 1);
  }
  return made;
}

// A case's inputs on a backend.
struct Placed {
  Placed(Backend& backend, const Case& c)
      : seed(Put(backend, {static_cast<double>(c.seed)}, {1}, DType::kInt64)),
        transcripts(backend, c.batch, c.layout) {
    for (int i = 0; i < (c.has_bias ? 4 : 3); ++i) {
      inputs[i] =
          Put(backend, c.joint.inputs.*kMembers[i], c.shapes()[i], c.layout.dtype, c.layout.logits);
    }
    joint = {inputs[0], inputs[1], inputs[2], inputs[3], ParseActivation(c.joint.activation),
             c.dropout, seed};
  }

  std::array<Tensor, 4> inputs;
  Tensor seed;
  PlacedTranscripts transcripts;
  Joint joint;
};

JointOutcome Fused(Backend& backend, const Case& c, const std::string& more_words = "") {
  const Loss loss(Options(c.words + more_words));
  const Placed placed(backend, c);
  const LossShapes shapes = loss.Shapes(backend, placed.joint, placed.transcripts);
  const Guarded losses = Put(backend, {}, shapes.losses, shapes.loss_dtype);
  const Tensor saved = Empty(backend, shapes.saved, shapes.score_dtype);
  loss.Forward(backend, placed.joint, placed.transcripts, {losses, saved});
  std::array<Guarded, 4> out;
  for (int i = 0; i < 4; ++i) {
    if (c.wanted[i]) out[i] = Put(backend, {}, c.shapes()[i], c.layout.dtype, c.layout.gradient);
  }
  Tensor upstream;
  if (!c.layout.upstream.empty()) {
    upstream = Put(backend, c.layout.upstream, shapes.losses, shapes.loss_dtype);
  }
  loss.Backward(backend, placed.joint, placed.transcripts, saved, upstream,
                {{}, out[0], out[1], out[2], out[3]});
  JointOutcome outcome{Take(backend, losses)};
  for (int i = 0; i < 4; ++i) {
    if (c.wanted[i]) outcome.gradients.*kMembers[i] = Take(backend, out[i]);
  }
  return outcome;
}

JointOutcome Unfused(const Case& c) {
  Batch batch = c.batch;
  batch.logits = JointLogits(c.joint);
  const Outcome outcome = Expected(Options(c.words), batch, c.layout.upstream);
  return {outcome.losses, JointGradients(c.joint, outcome.gradient)};
}

// `tolerance` is relative to each gradient's largest element, or to `least` if that is more.
void ExpectNear(const JointOutcome& actual, const JointOutcome& expected, double tolerance,
                double least = 1) {
  EXPECT_TRUE(Near(actual.losses, expected.losses, tolerance, tolerance));
  for (int i = 0; i < 4; ++i) {
    const Values& values = expected.gradients.*kMembers[i];
    if ((actual.gradients.*kMembers[i]).empty()) continue;
    double largest = least;
    for (const double value : values) largest = std::max(largest, std::abs(value));
    EXPECT_TRUE(Near(actual.gradients.*kMembers[i], values, tolerance * largest)) << kNames[i];
  }
}

double ToleranceOf(DType dtype) {
  if (dtype == DType::kFloat64) return 1e-10;
  return dtype == DType::kFloat32 ? 3e-5 : 8 * Epsilon(dtype);
}

Case RandomCase(unsigned seed, bool small) {
  using enum DType;
  using enum Strides;
  Random random(seed);
  Sizes sizes{.tokens = random.Pick({1, 2, 5, 16, 17, 67})};
  if (random.OneIn(12)) {
    sizes = {2, 3, 2, 1025};
  } else if (!small && random.OneIn(8)) {
    sizes = {3, 30, 12, 7};
  }
  const std::string& topology = kTopologies[seed % kTopologies.size()];
  // Rounding a logit can change which one is the largest.
  const DType dtype = topology.find("=max") == std::string::npos
                          ? random.Pick({kFloat64, kFloat32, kFloat16, kBFloat16})
                          : random.Pick({kFloat64, kFloat32});
  const std::string words =
      WithRandomBlank(random, topology, sizes.tokens) +
      random.Pick({"", "", " hat", " fastemit_lambda=0.3 clamp=0.1", " delay_penalty=0.1",
                   " double_scores"}) +
      random.Pick({"", " scratch_budget=1", " scratch_budget=5000", " scratch_budget=60000"}) +
      kBuilds[random.Int(0, kBuilds.size() - 1)];
  Case c = MakeCase(random, words, sizes, random.Pick({1, 3, 8, 16, 33, 64, 71}), dtype);
  c.layout.logits = random.Pick({kDense, kOffset, kSliced, kPermuted});
  c.layout.gradient = random.Pick({kDense, kOffset, kSliced, kPermuted});
  if (random.OneIn(2)) c.layout.upstream = Rounded(random.Normal(c.batch.shape[0], 1), kFloat32);
  if (random.OneIn(5)) AddRandomBand(random, c.batch);
  for (bool& wanted : c.wanted) wanted = !random.OneIn(6);
  if (random.OneIn(4)) {
    c.has_bias = c.wanted[3] = false;
    c.joint.inputs.bias.assign(c.batch.shape[3], 0);
  }
  if (c.wanted == std::array<bool, 4>{}) c.wanted[0] = true;
  return c;
}

void CheckRandomJoint(Backend& backend, unsigned seed, bool small) {
  const Case c = RandomCase(seed, small);
  SCOPED_TRACE(::testing::Message()
               << c.words << ", " << c.joint.activation << ", " << NameOf(c.layout.dtype) << ", "
               << ToString(c.batch.shape) << ", H " << c.joint.hidden);
  EXPECT_NO_THROW(ExpectNear(Fused(backend, c), Unfused(c), ToleranceOf(c.layout.dtype)));
}

using JointTest = BackendTest;
TREADLE_ON_EVERY_BACKEND(JointTest);

TEST_P(JointTest, AgreesWithTheUnfusedJoint) {
  const auto dirty = Open({.allocator = std::make_shared<DirtyAllocator>(backend())});
  ForEachSeed(0, emulated() ? 96 : 480,
              [&](unsigned seed) { CheckRandomJoint(*dirty, seed, emulated()); });
}

TEST_P(JointTest, AlignmentsAndOccupanciesAreThoseOfItsLogits) {
  Random random(1);
  for (const std::string& topology : kTopologies) {
    SCOPED_TRACE(topology);
    const Case c = MakeCase(random, topology + " blank=-1", {}, 9, DType::kFloat64);
    const Placed placed(backend(), c);
    const Tensor logits = Put(backend(), JointLogits(c.joint), c.batch.shape, DType::kFloat64);
    const auto results = [&](const Model& model) {
      const Loss loss(Options(c.words));
      Values all = ToVector<double>(
          backend(),
          loss.Evaluate(backend(), model, placed.transcripts, {.occupancies = true}).occupancies);
      for (const Alignment& alignment : loss.Align(backend(), model, placed.transcripts)) {
        all.push_back(alignment.cost);
        for (const AlignedArc& arc : alignment.arcs) all.push_back(arc.step);
      }
      return all;
    };
    EXPECT_TRUE(Near(results(placed.joint), results(Logits{logits}), 1e-10));
  }
}

TEST_P(JointTest, HalfPrecisionSurvivesLossScaling) {
  // Scaled, the logits' gradient passes 65504 in the first case and is below 2^-24 in the second.
  for (const auto& [upstream, gain] : {std::pair{0x1p17, 0.01}, std::pair{0x1p-13, 2.0}}) {
    Random random(2);
    Case c = MakeCase(random, "blank=0", {2, 4, 2, 300, true}, 16, DType::kFloat16, gain);
    c.layout.upstream = {upstream, upstream / 2};
    c.wanted = {true, true, false, false};
    JointOutcome actual = Fused(backend(), c);
    ExpectNear(actual, Unfused(c), ToleranceOf(DType::kFloat16), 0x1p-14);
  }
}

TEST_P(JointTest, DropoutHasItsRateAndScale) {
  for (const DType dtype : {DType::kFloat64, DType::kFloat32, DType::kBFloat16}) {
    // With no labels each frame is one cell, so the zeros of the encoder's gradient are the mask.
    Random random(3);
    Case c = MakeCase(random, "blank=0", {2, 40, 0, 5, true}, 101, dtype);
    c.batch.utterances[1].frames = 40;
    c.joint.inputs.encoder = Rounded(random.Normal(std::ssize(c.joint.inputs.encoder), 1), dtype);
    c.joint.activation = "sigmoid";
    c.dropout = 0.25;
    const JointOutcome actual = Fused(backend(), c);
    Values& mask = c.joint.mask;
    for (const double value : actual.gradients.encoder) mask.push_back(value == 0 ? 0 : 1 / 0.75);
    const auto count = static_cast<double>(mask.size());
    EXPECT_NEAR(std::count(mask.begin(), mask.end(), 0) / count, 0.25, 0.02);
    // Independent draws agree 5 times in 8, be they of neighbouring units, frames or utterances.
    for (const size_t lag : {1, 101, 4040}) {
      double same = 0;
      for (size_t i = 0; i < mask.size(); ++i)
        same += mask[i] == mask[(i + lag) % mask.size()] ? 1 : 0;
      EXPECT_NEAR(same / count, 0.625, 0.03) << "lag " << lag;
    }
    ExpectNear(actual, Unfused(c), ToleranceOf(dtype));
  }
}

TEST_P(JointTest, DropoutIsTheSameInBothPassesForAnyTiling) {
  Random random(4);
  for (const char* words :
       {"blank=0", "blank=0 topology=tdt durations=0,1,2", "blank=0 topology=ctc"}) {
    SCOPED_TRACE(words);
    Case several =
        MakeCase(random, words, {3, 5, 2, 6, true}, emulated() ? 21 : 1061, DType::kFloat64);
    ExpectNear(Fused(backend(), several), Unfused(several), 1e-10);
    several.dropout = 0.4;
    ExpectNear(Fused(backend(), several, " scratch_budget=1"), Fused(backend(), several), 1e-12);

    Case c = MakeCase(random, words, {1, 7, 3, 6, true}, 21, DType::kFloat64);
    c.dropout = 0.4;
    const JointOutcome outcome = Fused(backend(), c);
    for (const auto member : kMembers) {
      const Values direction = random.Normal(std::ssize(c.joint.inputs.*member), 1e-7);
      std::array moved = {c, c};
      double slope = 0;
      for (size_t i = 0; i < direction.size(); ++i) {
        (moved[0].joint.inputs.*member)[i] -= direction[i];
        (moved[1].joint.inputs.*member)[i] += direction[i];
        slope += (outcome.gradients.*member)[i] * direction[i];
      }
      EXPECT_NEAR(Fused(backend(), moved[1]).losses[0] - Fused(backend(), moved[0]).losses[0],
                  2 * slope, 1e-12);
    }
    ExpectNear(Fused(backend(), c, " scratch_budget=3000"), outcome, 1e-12);
    ExpectNear(Fused(*OpenBackend(), c), outcome, 1e-12);
    ++c.seed;
    EXPECT_NE(Fused(backend(), c).losses[0], outcome.losses[0]);
  }
}

TEST_P(JointTest, SkippingLosesNoMoreThanItsShare) {
  const Sizes sizes = emulated() ? Sizes{1, 30, 12, 9, true} : Sizes{1, 120, 40, 9, true};
  const auto repeatable = Open({.deterministic = true});
  for (const double gain : {0.0, 2.0, 10.0}) {
    SCOPED_TRACE(gain);
    Random random(5);
    Case c = MakeCase(random, "blank=0", sizes, 12, DType::kFloat64, gain);
    const Values whole = Fused(backend(), c, " skip_share=0").gradients.bias;
    for (const char* share : {"1e-4", "1e-6"}) {
      const Values kept = Fused(backend(), c, std::string(" skip_share=") + share).gradients.bias;
      double lost = 0;
      for (size_t v = 0; v < whole.size(); ++v) lost += std::abs(whole[v] - kept[v]);
      // A row's gradient sums to at most twice its occupancy, and a path has T + U arcs.
      EXPECT_LT(lost, 2 * std::stod(share) * (sizes.frames + sizes.labels));
      EXPECT_GT(lost, 1e-10) << "nothing was skipped";
      c.layout.dtype = std::stod(share) > 1e-5 ? DType::kBFloat16 : DType::kFloat32;
      ExpectNear(Fused(*repeatable, c), Fused(*repeatable, c, std::string(" skip_share=") + share),
                 0);
      ExpectNear(Fused(backend(), c), Fused(backend(), c, " skip_share=0"),
                 ToleranceOf(c.layout.dtype));
      c.layout.dtype = DType::kFloat64;
    }
  }
}

TEST_P(JointTest, ScratchStaysWithinItsBudget) {
  const auto allocator = std::make_shared<DirtyAllocator>(backend());
  const auto counted = Open({.allocator = allocator});
  Random random(6);
  const int frames = emulated() ? 20 : 100;
  const Case c = MakeCase(random, "blank=0 scratch_budget=200000", {2, frames, 15, 400, true}, 8);
  const Placed placed(backend(), c);
  const LossResult result =
      Loss(Options(c.words)).Evaluate(*counted, placed.joint, placed.transcripts, {true});
  // Beside the budget: a few scores per cell, and copies of the weight.
  EXPECT_LT(allocator->TakePeak(),
            200000 + 32 * (2 * frames * 16) + 3 * result.weight_gradient.bytes());
}

TEST_P(JointTest, RepeatsBitForBitAndKeepsANanInItsUtterance) {
  const auto repeatable = Open({.deterministic = true});
  Random random(7);
  Case c = MakeCase(random, "blank=0", {3, emulated() ? 9 : 60, 8, 33, true}, 40);
  c.dropout = 0.1;
  const JointOutcome first = Fused(*repeatable, c);
  ExpectNear(Fused(*repeatable, c), first, 0);
  for (const char* activation : {"relu", "tanh", "sigmoid"}) {
    c.joint.activation = activation;
    c.dropout = 0;
    c.joint.inputs.encoder[0] = kNotANumber;
    const JointOutcome outcome = Fused(backend(), c);
    EXPECT_TRUE(std::isnan(outcome.losses[0])) << activation;
    EXPECT_TRUE(std::isfinite(outcome.losses[1] + outcome.losses[2])) << activation;
    const Values& encoder = outcome.gradients.encoder;
    EXPECT_TRUE(std::all_of(encoder.begin() + std::ssize(encoder) / 3, encoder.end(),
                            [](double x) { return std::isfinite(x); }));
  }
}

TEST_P(JointTest, BadJointsAreNamed) {
  Random random(8);
  const Placed placed(backend(), MakeCase(random, "blank=0", {2, 4, 2, 5, true}, 6));
  const auto with = [&](auto Joint::*member, const auto& value) {
    Joint joint = placed.joint;
    joint.*member = value;
    Loss(Options("blank=0")).Evaluate(backend(), joint, placed.transcripts);
    backend().Synchronize();
  };
  const Joint& good = placed.joint;
  EXPECT_REFUSED(with(&Joint::predictor, good.predictor.Slice(2, 0, 5)), InvalidArgument,
                 "predictor", "[2, 3, 5]");
  EXPECT_REFUSED(with(&Joint::predictor, good.predictor.Slice(1, 0, 2)), InvalidArgument,
                 "utterance 0", "one more position");
  EXPECT_REFUSED(with(&Joint::weight, good.weight.Transposed()), InvalidArgument, "weight",
                 "[6, 5]");
  EXPECT_REFUSED(with(&Joint::bias, good.bias.Slice(0, 0, 4)), InvalidArgument, "bias", "[4]");
  EXPECT_REFUSED(with(&Joint::dropout, 1.0), OptionError, "dropout");
  EXPECT_REFUSED(ParseActivation("gelu"), OptionError, "gelu", "relu");
}

TEST(CpuJointTest, FewerThreadsThanWereAskedForDoAllTheWork) {
  Random random(8);
  const Case c = MakeCase(random, "blank=0", {2, 40, 10, 200, true}, 96);
  const auto backend = OpenBackend();
  const JointOutcome expected = Fused(*backend, c);
  const int threads = omp_get_max_threads();
  const int levels = omp_get_max_active_levels();
  omp_set_num_threads(omp_get_num_procs() + 2);
  for (const int dynamic : {1, 0}) {
    omp_set_dynamic(dynamic);
    omp_set_max_active_levels(dynamic);
    ExpectNear(Fused(*backend, c), expected, 1e-5);
  }
  omp_set_max_active_levels(levels);
  omp_set_num_threads(threads);
}

TEST(CpuJointTest, EverySimdTargetAgreesWithTheUnfusedJoint) {
  const auto backend = OpenBackend();
  unsigned first = 10000;
  ForEachSimdTarget([&] {
    ForEachSeed(first += 1000, 48, [&](unsigned seed) { CheckRandomJoint(*backend, seed, false); });
  });
}

}  // namespace
}  // namespace treadle::testing
