// What must hold of the loss from logits on any input.
#include <omp.h>

#include <algorithm>
#include <cmath>
#include <thread>

#include "tests/loss/simd_targets.h"
#include "tests/support/backends.h"
#include "tests/support/losses.h"
#include "treadle/api/open.h"

namespace treadle::testing {
namespace {

std::string RandomModifiers(Random& random) {
  std::string words = random.Pick({"", "", " hat", " log_probs"});
  for (const char* word : {" fastemit_lambda=0.3", " delay_penalty=0.15", " clamp=0.07",
                           " zero_infinity", " double_scores"}) {
    if (random.OneIn(4)) words += word;
  }
  return words;
}

Layout RandomLayout(Random& random) {
  using enum Strides;
  using enum DType;
  const auto strides = [&] { return random.Pick({kDense, kOffset, kSliced, kPermuted}); };
  return {.dtype = random.Pick({kFloat32, kFloat64, kFloat16, kBFloat16}),
          .rows = random.Pick({RowOrder::kPadded, RowOrder::kPadded, RowOrder::kPacked}),
          .logits = strides(),
          .gradient = strides(),
          .in_place = random.OneIn(4),
          .index_dtype = random.Pick({kInt32, kInt64}),
          .indices = strides(),
          .host_indices = random.OneIn(3),
          .target_padding = random.Pick({-100, -1, 0, 1 << 30}),
          .occupancies = random.OneIn(2)};
}

// The seed alone decides the case, so a failure can be run again by itself.
void CheckRandomCase(Backend& backend, unsigned seed, const char* build, bool small) {
  Random random(seed);
  Sizes sizes{.tokens = random.Pick({1, 2, 3, 5, 7, 8, 15, 16, 17, 33, 64, 65, 131})};
  if (random.OneIn(10)) {
    sizes = {2, 3, 2, random.Pick({500, 1024, 1031, 4099})};
  } else if (!small && random.OneIn(6)) {
    sizes = {3, 45, 37, random.Int(2, 6)};
  }
  const std::string words =
      WithRandomBlank(random, kTopologies[seed % kTopologies.size()], sizes.tokens) +
      RandomModifiers(random) + build;
  const LossOptions options = Options(words);
  Layout layout = RandomLayout(random);
  Batch batch = RandomBatch(random, options, sizes, layout.dtype);
  if (layout.rows == RowOrder::kPadded && random.OneIn(3)) {
    AddRandomBand(random, batch);
    if (options.topology != "ctc" && random.OneIn(2)) layout.rows = RowOrder::kBanded;
  }
  if (random.OneIn(2)) layout.upstream = Rounded(random.Normal(batch.shape[0], 2), DType::kFloat32);
  if (!layout.upstream.empty() && random.OneIn(4)) layout.upstream[0] = 0;
  SCOPED_TRACE(::testing::Message() << words << ", " << NameOf(layout.dtype) << ", row order "
                                    << static_cast<int>(layout.rows)
                                    << (batch.utterances[0].band.empty() ? "" : ", band")
                                    << (layout.in_place ? ", in place" : ""));
  EXPECT_NO_THROW(ExpectOracleAgrees(backend, options, batch, layout));
}

void ExpectSameBits(const Outcome& actual, const Outcome& expected) {
  EXPECT_TRUE(Near(actual.losses, expected.losses));
  EXPECT_TRUE(Near(actual.gradient, expected.gradient));
}

using PropertyTest = BackendTest;
TREADLE_ON_EVERY_BACKEND(PropertyTest);

TEST_P(PropertyTest, AgreesWithTheOracleInAnyLayout) {
  const auto dirty = Open({.allocator = std::make_shared<DirtyAllocator>(backend())});
  for (unsigned first = 0; const char* build : kBuilds) {
    const unsigned cases = (build == kBuilds[0] ? 800 : 160) / (emulated() ? 5 : 1);
    ForEachSeed(first, cases,
                [&](unsigned seed) { CheckRandomCase(*dirty, seed, build, emulated()); });
    first += cases;
  }
}

TEST_P(PropertyTest, TheGradientIsTheLossesSlope) {
  Random random(1);
  for (const std::string& topology : kTopologies) {
    const std::string words = WithRandomBlank(random, topology, 5) +
                              random.Pick({"", " hat", " log_probs", " delay_penalty=0.2"}) +
                              kBuilds[random.Int(0, kBuilds.size() - 1)];
    const LossOptions options = Options(words);
    const Batch batch = RandomBatch(random, options, {1, 6, 2, 5, true});
    const Values direction = random.Normal(batch.shape.elements(), 1e-6);
    const auto moved = [&](double by) {
      Batch other = batch;
      for (size_t i = 0; i < direction.size(); ++i) other.logits[i] += by * direction[i];
      return Compute(backend(), options, other, {DType::kFloat64});
    };
    const Values gradient = moved(0).gradient;
    double slope = 0;
    for (size_t i = 0; i < direction.size(); ++i) slope += gradient[i] * direction[i];
    if (moved(0).losses[0] == kInf) continue;
    EXPECT_NEAR((moved(1).losses[0] - moved(-1).losses[0]) / 2, slope, 1e-13) << words;
  }
}

TEST_P(PropertyTest, WideLatticesAgreeWithTheOracle) {
  Random random(2);
  for (const char* words : {"blank=0", "blank=0 topology=ctc", "blank=-1 topology=w"}) {
    const LossOptions options = Options(words);
    const int labels = emulated() ? 40 : options.topology == "ctc" ? 140 : 70;
    ExpectOracleAgrees(backend(), options,
                       RandomBatch(random, options, {2, 2 * labels, labels, 4, true}),
                       {.dtype = DType::kFloat64, .occupancies = true});
  }
}

TEST_P(PropertyTest, SinglePrecisionHoldsOnLongUtterances) {
  if (emulated()) GTEST_SKIP() << "too large to emulate";
  Random random(3);
  const Batch batch = RandomBatch(random, Options("blank=0"), {1, 700, 150, 12, true});
  const Outcome expected = Expected(Options("blank=0"), batch);
  ASSERT_GT(expected.losses[0], 1000);
  for (const char* build : kBuilds) {
    const Outcome actual = Compute(backend(), Options(std::string("blank=0") + build), batch);
    EXPECT_TRUE(Near(actual.losses, expected.losses, 0, 1e-6)) << build;
    EXPECT_TRUE(Near(actual.gradient, expected.gradient, 1e-4)) << build;
  }
}

TEST_P(PropertyTest, ConfidentRowsKeepTheDigitsOfTheirSets) {
  // 1 - p(blank) - p(label) is about e^-40, and the only path that counts has to skip the label.
  const Batch batch = MakeBatch({{2, {1}}}, 5, [](int, int, int v) {
    return v == 0 ? 40 : v == 1 ? -40 : v / 4.0;
  });
  for (const std::string mode : {"mean", "max", "maxexcl", "sumexcl"}) {
    SCOPED_TRACE(mode);
    ExpectOracleAgrees(backend(), Options("blank=0 topology=bypass skip_token_mode=" + mode),
                       batch);
  }
}

TEST_P(PropertyTest, ANanStaysInItsUtterance) {
  Random random(4);
  for (const std::string& topology : kTopologies) {
    const std::string words = topology + " blank=-1" + kBuilds[random.Int(0, kBuilds.size() - 1)];
    SCOPED_TRACE(words);
    const LossOptions options = Options(words);
    Batch batch = RandomBatch(random, options, {3, 6, 2, 19, true});
    Outcome clean = Compute(backend(), options, batch);
    batch.logits[random.Int(0, 17)] = kNotANumber;
    Outcome actual = Compute(backend(), options, batch);
    EXPECT_TRUE(std::isnan(actual.losses[0]));
    EXPECT_TRUE(std::isnan(actual.gradient[0]));
    for (Outcome* outcome : {&clean, &actual}) {
      outcome->losses[0] = 0;
      std::fill_n(outcome->gradient.begin(), batch.At(1, 0, 0), 0);
    }
    ExpectSameBits(actual, clean);
  }
}

TEST_P(PropertyTest, ScratchDoesNotGrowWithTheVocabulary) {
  const auto allocator = std::make_shared<DirtyAllocator>(backend());
  const auto counted = Open({.allocator = allocator});
  const Loss loss(Options("blank=0"));
  const int frames = emulated() ? 12 : 60;
  const Batch batch = ZeroBatch(frames, 19, 2);
  const PlacedTranscripts transcripts(backend(), batch);
  for (const DType dtype : {DType::kFloat32, DType::kBFloat16}) {
    const Tensor logits = Zeros(backend(), {1, frames, 20, 1000}, dtype);
    // In place or without a gradient, no result is large either.
    for (const Wanted& wanted : {Wanted{}, Wanted{.gradients = true, .in_place = true}}) {
      loss.Evaluate(*counted, Logits{logits}, transcripts, wanted);
      EXPECT_LT(allocator->TakePeak(), 16384 + 96 * frames * 20);
      EXPECT_EQ(allocator->held(), 0);
    }
  }
}

TEST(CpuPropertyTest, EverySimdTargetAgreesWithTheOracle) {
  const auto backend = OpenBackend();
  unsigned first = 10000;
  ForEachSimdTarget([&] {
    ForEachSeed(first += 1000, 96,
                [&](unsigned seed) { CheckRandomCase(*backend, seed, kBuilds[0], false); });
  });
}

TEST(CpuPropertyTest, AnyNumberOfThreadsGivesTheSameBits) {
  const auto backend = OpenBackend();
  const int threads = omp_get_max_threads();
  Random random(5);
  for (const std::string& topology : kTopologies) {
    const std::string words = topology + " blank=-1" + kBuilds[random.Int(0, kBuilds.size() - 1)];
    SCOPED_TRACE(words);
    const LossOptions options = Options(words);
    // One lattice is large enough for its levels to be shared among the threads.
    const Sizes sizes = topology == kTopologies[0] ? Sizes{2, 200, 130, 3, true}
                                                   : Sizes{random.Pick({1, 3}), 70, 20, 37, true};
    const Batch batch = RandomBatch(random, options, sizes);
    omp_set_num_threads(1);
    const Outcome alone = Compute(*backend, options, batch);
    for (const int count : {2, 7}) {
      omp_set_num_threads(count);
      ExpectSameBits(Compute(*backend, options, batch), alone);
    }
  }
  omp_set_num_threads(threads);
}

TEST(CpuPropertyTest, CopiesKeepEveryElementInAnyLayout) {
  using enum Strides;
  const auto backend = OpenBackend();
  ForEachSeed(0, 60, [&](unsigned seed) {
    Random random(seed);
    const Shape shape{random.Pick({1, 2, 17, 40}), random.Pick({1, 3, 16}),
                      random.Pick({1, 5, 8, 29, 530})};
    const auto put = [&](const Values& values) {
      return Put(*backend, values, shape, random.Pick({DType::kFloat32, DType::kBFloat16}),
                 random.Pick({kDense, kSliced, kPermuted}));
    };
    const Values values = Rounded(random.Normal(shape.elements(), 1), DType::kBFloat16);
    const Guarded to = put({});
    backend->Copy(to, put(values));
    EXPECT_TRUE(Near(Take(*backend, to), values));
  });
}

TEST(CpuPropertyTest, ThreadsMayShareALoss) {
  Random random(6);
  const Loss loss(Options("blank=0 topology=tdt durations=0,1,2"));
  const Batch batch = RandomBatch(random, loss.options(), {2, 40, 12, 30, true});
  const auto gradient = [&] {
    const auto backend = OpenBackend();
    const LossResult result =
        loss.Evaluate(*backend, Logits{ViewOf(batch.logits.data(), batch.shape)},
                      PlacedTranscripts(*backend, batch), {.gradients = true});
    return ToVector<double>(*backend, result.logits_gradient);
  };
  std::vector<Values> gradients(4);
  {
    std::array<std::jthread, 4> threads;
    for (int i = 0; i < 4; ++i) threads[i] = std::jthread([&, i] { gradients[i] = gradient(); });
  }
  for (const Values& one : gradients) EXPECT_TRUE(Near(one, gradient()));
}

}  // namespace
}  // namespace treadle::testing
