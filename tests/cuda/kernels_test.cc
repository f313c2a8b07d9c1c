// Each variant of each kernel, against the oracle, the CPU or the kernel that it replaces.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "tests/cuda/gpus.h"
#include "tests/support/losses.h"
#include "tools/common/scoped_switch.h"
#include "tools/common/synthetic.h"
#include "treadle/api/open.h"
#include "treadle/base/error.h"

namespace treadle::testing {
namespace {

using tools::ScopedSwitch;

constexpr auto kFloats = {DType::kFloat32, DType::kFloat64, DType::kFloat16, DType::kBFloat16};
constexpr auto kStrides = {Strides::kDense, Strides::kOffset, Strides::kSliced, Strides::kPermuted};

class KernelTest : public BackendTest {
 protected:
  void ExpectAgrees(const std::string& topology, const Sizes& sizes, const Layout& layout = {}) {
    const std::string words = WithRandomBlank(random_, topology, sizes.tokens);
    SCOPED_TRACE(
        fmt::format("{}, {}, V={}, U={}", words, NameOf(layout.dtype), sizes.tokens, sizes.labels));
    const Batch batch = RandomBatch(random_, Options(words), sizes, layout.dtype);
    ExpectOracleAgrees(backend(), Options(words), batch, layout);
  }

  Random random_{1};
};

TEST_P(KernelTest, RowsOfAnyLengthAndAlignmentAreSharedInAnyWay) {
  for (const int tokens : {3, 8, 28, 63, 129, 500, 1025, 2051}) {
    for (const DType dtype : kFloats) {
      const ScopedSwitch lanes("TREADLE_CUDA_ROW_LANES", random_.Pick({"", "", "1", "4", "32"}));
      const ScopedSwitch batch("TREADLE_CUDA_ROW_BATCH", random_.Pick({"", "3", "16", "32"}));
      Layout layout{
          .dtype = dtype, .logits = random_.Pick(kStrides), .gradient = random_.Pick(kStrides)};
      layout.in_place = random_.OneIn(3);
      ExpectAgrees(random_.Pick({"topology=rnnt", "hat", "topology=bypass skip_token_mode=maxexcl",
                                 "topology=tdt durations=0,1,2", "topology=ctc", "double_scores"}),
                   {.utterances = 2, .frames = 5, .labels = 3, .tokens = tokens, .full = true},
                   layout);
    }
  }
}

// Ties lie in a vector, across lanes, and between a row's edges and its vectors.
TEST_P(KernelTest, TheFirstOfEqualMaximaGetsTheGradient) {
  const Batch batch = MakeBatch({{6, {1, 2, 3}}}, 301, [](int t, int u, int v) {
    return (v + 5 * t + u) % (t + 2) == 0 ? 1.0 : 0.0;
  });
  for (const DType dtype : {DType::kFloat32, DType::kBFloat16}) {
    ExpectOracleAgrees(backend(), Options("blank=0 topology=bypass skip_token_mode=maxexcl"), batch,
                       {dtype});
  }
}

TEST_P(KernelTest, PatchesThatOutgrowSharedMemoryWaitInScratch) {
  ExpectAgrees("topology=ctc",
               {.utterances = 1, .frames = 260, .labels = 200, .tokens = 40, .full = true},
               {.in_place = true});
}

TEST_P(KernelTest, BothSweepKernelsTakeEveryTopology) {
  for (const char* ring : {"0", "1"}) {
    const ScopedSwitch chosen("TREADLE_CUDA_RING_SWEEP", ring);
    for (const std::string& topology : kTopologies) {
      // Positions wrap round a level when there are more of them than frames.
      const bool wraps = random_.OneIn(2);
      ExpectAgrees(
          topology, {.utterances = 2, .frames = wraps ? 9 : 40, .labels = 34, .full = true},
          {.dtype = random_.Pick({DType::kFloat32, DType::kFloat64}), .occupancies = true});
    }
  }
  ExpectAgrees("topology=tdt durations=0,1,2,3,4,5,6,7,8",
               {.frames = 20, .labels = 6, .full = true});
  ExpectAgrees("topology=multi-blank big_blank_durations=2,3000", {.frames = 20, .labels = 6});
}

TEST_P(KernelTest, LevelsMayBeWiderThanABlock) {
  for (const int size : {513, 1030}) {
    const Tensor logits = Zeros(backend(), {1, size, size + 1, 2}, DType::kFloat16);
    const std::vector<int> labels(size, 1);
    const Transcripts transcripts{ViewOf(labels.data(), {1, size}), ViewOf(&size, {1}),
                                  ViewOf(&size, {1})};
    const LossResult result =
        Loss(Options("blank=0 log_probs")).Evaluate(backend(), Logits{logits}, transcripts);
    const double paths = std::lgamma(2 * size) - std::lgamma(size + 1) - std::lgamma(size);
    EXPECT_NEAR(ToVector<double>(backend(), result.losses)[0], -paths, 1e-3);
  }
}

TEST_P(KernelTest, ABadSwitchIsNamed) {
  const ScopedSwitch bad("TREADLE_CUDA_ROW_LANES", "many");
  EXPECT_REFUSED(Compute(backend(), Options("blank=0"), ZeroBatch(2, 1, 3)), OptionError,
                 "TREADLE_CUDA_ROW_LANES", "'many'");
}

TEST_P(KernelTest, ProductsAndCopiesAgreeWithTheCpu) {
  const auto cpu = OpenBackend();
  for (int trial = 0; trial < 80; ++trial) {
    const DType dtype = random_.Pick(kFloats);
    const DType result = SizeOf(dtype) == 2 && random_.OneIn(2) ? DType::kFloat32 : dtype;
    const auto extent = [&] { return random_.Pick<int64_t>({1, 7, 16}); };
    const int64_t m = extent(), n = extent(), k = extent();
    const bool accumulate = random_.OneIn(2), biased = random_.OneIn(2);
    const auto multiply = [&](Backend& device) {
      Random random(trial);
      const auto put = [&](const Shape& shape, DType type, Strides strides) {
        return Put(device, Rounded(random.Normal(shape.elements(), 1), type), shape, type, strides);
      };
      const Tensor a = put({m, k}, dtype, random.Pick(kStrides));
      const Tensor b = put({k, n}, dtype, random.Pick(kStrides));
      const Guarded c = put({m, n}, result, random.Pick({Strides::kDense, Strides::kSliced}));
      const Tensor bias = put({n}, result, random.Pick({Strides::kDense, Strides::kOffset}));
      device.Gemm(a, b, c, {accumulate, biased ? TensorView(bias) : TensorView{}});
      return Take(device, c);
    };
    // Tensor cores add in an order of their own, and round towards zero.
    const double slack = (SizeOf(result) > 2 ? 256 : 32) * Epsilon(result);
    EXPECT_TRUE(Near(multiply(backend()), multiply(*cpu), slack, 4 * Epsilon(result)))
        << "trial " << trial;
  }
}

TEST_P(KernelTest, ProductsMayBeEmptyOrBeyondCublasLtsLimits) {
  for (const Shape& shape : {Shape{65537, 1, 2}, Shape{(1 << 21) + 1, 2}}) {
    const Values numbers = Rounded(random_.Normal(shape.elements(), 1), DType::kFloat32);
    const Tensor a = Put(backend(), numbers, shape, DType::kFloat32);
    const Tensor identity = Put(backend(), {1, 0, 0, 1}, {2, 2}, DType::kFloat32);
    TensorView b = identity;
    if (shape.rank() == 3) {
      b.shape = {shape[0], 2, 2};
      b.strides = {0, 2, 1};
    }
    const Tensor c = Empty(backend(), shape, DType::kFloat32);
    backend().Gemm(a, b, c, {});
    EXPECT_TRUE(ToVector<double>(backend(), c) == numbers);
  }
  const Tensor c = Put(backend(), {1, 2, 3, 4}, {2, 1, 2}, DType::kFloat32);
  backend().Gemm(Empty(backend(), {2, 1, 0}, c.dtype), Empty(backend(), {2, 0, 2}, c.dtype), c, {});
  EXPECT_EQ(ToVector<double>(backend(), c), Values(4, 0));
}

TEST_P(KernelTest, ARowTimesATallMatrixAgreesWithTheCpuEitherWay) {
  const auto cpu = OpenBackend();
  for (const auto& [rows, columns] : {std::pair{3, 264}, {256, 7}, {257, 40}, {16500, 8}}) {
    for (const DType dtype : kFloats) {
      const DType wide = dtype == DType::kFloat64 ? dtype : DType::kFloat32;
      const Values weights = Rounded(random_.Normal(rows, 1), dtype);
      const Values matrix = Rounded(random_.Normal(int64_t{rows} * columns, 1), dtype);
      const Strides strides = random_.Pick({Strides::kDense, Strides::kDense, Strides::kOffset});
      const auto multiply = [&, k = rows, n = columns](Backend& device, const char* own) {
        const ScopedSwitch chosen("TREADLE_CUDA_COLUMN_SUMS", own);
        const Guarded sums = Put(device, Values(n, 2), {1, n}, wide);
        device.Gemm(Put(device, weights, {1, k}, dtype),
                    Put(device, matrix, {k, n}, dtype, strides), sums, {.accumulate = true});
        return Take(device, sums);
      };
      for (const char* own : {"0", "1"}) {
        EXPECT_TRUE(
            Near(multiply(backend(), own), multiply(*cpu, ""), 32 * (rows + 4) * Epsilon(wide)))
            << rows << " rows of " << NameOf(dtype);
      }
    }
  }
}

struct JointResult {
  Values losses, encoder, predictor;
  size_t scratch;
};

JointResult RunJoint(Backend& backend, const std::string& words, const tools::Recipe& recipe,
                     bool gradients) {
  const Loss loss(Options(words));
  tools::Batch batch = tools::MakeBatch(backend, loss, recipe);
  const int64_t seed = 3;
  std::get<Joint>(batch.model).dropout = 0.2;
  std::get<Joint>(batch.model).seed = ViewOf(&seed, {1});
  auto* counter = dynamic_cast<DirtyAllocator*>(backend.options().allocator.get());
  if (counter != nullptr) counter->TakePeak();
  const LossResult result = loss.Evaluate(backend, batch.model, batch.transcripts, {gradients});
  const auto fetch = [&](const Tensor& tensor) {
    return tensor.defined() ? ToVector<double>(backend, tensor) : Values{};
  };
  const size_t scratch = counter != nullptr ? counter->TakePeak() : 0;
  return {fetch(result.losses), fetch(result.encoder_gradient), fetch(result.predictor_gradient),
          scratch};
}

TEST_P(KernelTest, HiddenGradientsAgreeWithTheCpuAndRepeatWhenAsked) {
  const ScopedSwitch tiles("TREADLE_CUDA_TILE_ROWS", "112");
  const auto deterministic = Open({.deterministic = true});
  for (const int hidden : {5, 128, 136}) {
    const tools::Recipe recipe{.lengths = {{6, 40}, {45, 1}, {1, 0}},
                               .tokens = 7,
                               .hidden = hidden,
                               .activation = Activation::kTanh};
    const JointResult expected = RunJoint(*OpenBackend(), "blank=0", recipe, true);
    for (Backend* gpu : {&backend(), deterministic.get()}) {
      const JointResult found = RunJoint(*gpu, "blank=0", recipe, true);
      EXPECT_TRUE(Near(found.encoder, expected.encoder, 1e-4));
      EXPECT_TRUE(Near(found.predictor, expected.predictor, 1e-4));
    }
    const auto run = [&](const char* order) {
      const ScopedSwitch chosen("TREADLE_EMULATION_ORDER", order);
      return RunJoint(*deterministic, "blank=0", recipe, true).predictor;
    };
    EXPECT_EQ(run("rising"), run("falling"));
  }
}

TEST_P(KernelTest, TheFusedForwardPassAgreesWithTheLoop) {
  const std::string name = backend().Description();
  if (!name.ends_with("(sm_90)")) GTEST_SKIP() << name << " is not a Hopper GPU";
  const auto counted = Open({.allocator = std::make_shared<DirtyAllocator>(backend())});
  const auto expect_agrees = [&](const std::string& words, const tools::Recipe& recipe) {
    SCOPED_TRACE(fmt::format("{}, H={}, V={}", words, recipe.hidden, recipe.tokens));
    const auto run = [&](const char* fused) {
      const ScopedSwitch chosen("TREADLE_CUDA_FUSED_FORWARD", fused);
      return RunJoint(*counted, words, recipe, false);
    };
    const JointResult loop = run("0");
    const JointResult fused = run("1");
    EXPECT_TRUE(Near(fused.losses, loop.losses, 0, emulated() ? 1e-5 : 1e-3));
    return fused.scratch != loop.scratch;  // Whether it was used.
  };
  const auto recipe = [&](std::vector<tools::Lengths> lengths, int tokens, int hidden) {
    return tools::Recipe{
        std::move(lengths), tokens, hidden, random_.Pick({DType::kFloat16, DType::kBFloat16}),
        random_.Pick({Activation::kRelu, Activation::kTanh, Activation::kSigmoid})};
  };
  for (const std::string& topology : kTopologies) {
    const bool used = expect_agrees(topology + " blank=-1", recipe({{9, 4}, {3, 0}}, 259, 8));
    EXPECT_EQ(used, topology != "topology=ctc") << topology;
  }
  // Several tiles for each block and more slabs than stages; then the largest H that fits.
  const int frames = emulated() ? 40 : 4000;
  EXPECT_TRUE(expect_agrees("blank=300 hat", recipe({{frames, 13}, {7, 9}}, 513, 72)));
  EXPECT_TRUE(expect_agrees("blank=0", recipe({{frames, 6}}, 28, 704)));
  EXPECT_FALSE(expect_agrees("blank=0", recipe({{4, 2}}, 28, 712)));
  EXPECT_FALSE(expect_agrees("blank=0", recipe({{4, 2}}, 28, 12)));
}

TREADLE_ON_EVERY_GPU(KernelTest);

}  // namespace
}  // namespace treadle::testing
