// Streams, devices, graphs, faults and failures, as a host program meets them.
#include <cuda_runtime.h>
#include <dlfcn.h>

#include <numeric>

#include "cuda/device.cuh"
#include "tests/cuda/gpus.h"
#include "tests/support/losses.h"
#include "tools/common/scoped_switch.h"
#include "tools/common/synthetic.h"
#include "treadle/api/open.h"
#include "treadle/base/error.h"

namespace treadle::testing {
namespace {

// Calls the host program's runtime. The stand-in header declares the functions as CUDA does.
#define CALL(name, ...) \
  EXPECT_EQ(reinterpret_cast<decltype(&(name))>(dlsym(runtime_, #name))(__VA_ARGS__), cudaSuccess)

class RuntimeTest : public BackendTest {
 protected:
  void SetUp() override {
    BackendTest::SetUp();
    if (IsSkipped() || HasFailure()) return;
    runtime_ = dlopen(emulated() ? "libtreadle_emulation.so" : TREADLE_SHARED_RUNTIME, RTLD_NOW);
    ASSERT_NE(runtime_, nullptr) << dlerror();
    CALL(cudaStreamCreateWithFlags, &stream_, cudaStreamNonBlocking);
    side_ = Open({.stream = stream_});
  }

  void TearDown() override {
    if (stream_ != nullptr) {
      CALL(cudaStreamDestroy, stream_);
    }
  }

  // Captures `work` on the side stream. Each call of the result replays it.
  std::function<void()> Capture(const std::function<void()>& work) {
    CALL(cudaStreamBeginCapture, stream_, cudaStreamCaptureModeGlobal);
    EXPECT_NO_THROW(work());
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t runnable = nullptr;
    CALL(cudaStreamEndCapture, stream_, &graph);
    CALL(cudaGraphInstantiateWithFlags, &runnable, graph, 0);
    CALL(cudaGraphDestroy, graph);
    const std::shared_ptr<CUgraph_st> owner(
        runnable, [this](cudaGraphExec_t done) { CALL(cudaGraphExecDestroy, done); });
    return [this, owner] { CALL(cudaGraphLaunch, owner.get(), stream_); };
  }

  // The replay sees new inputs, and lengths that were uploaded from memory that has since changed.
  // With no `hidden` units it is the loss from logits.
  void ExpectReplayAgrees(int hidden) {
    const Loss loss(Options("blank=0 topology=tdt durations=0,1,2"));
    tools::Recipe recipe{
        .lengths = {{30, 9}, {4, 2}}, .tokens = 9, .hidden = hidden, .dtype = DType::kFloat16};
    const tools::Batch captured = tools::MakeBatch(*side_, loss, recipe);
    recipe.seed = 1;
    const tools::Batch fresh = tools::MakeBatch(*side_, loss, recipe);
    const auto input = [&](const tools::Batch& batch) {
      return hidden > 0 ? std::get<Joint>(batch.model).encoder
                        : std::get<Logits>(batch.model).values;
    };
    const Tensor losses = Empty(*side_, {2}, DType::kFloat32);
    const Tensor gradient = Empty(*side_, input(captured).shape, recipe.dtype);
    const auto step = [&] {
      std::vector<int> frames = {30, 4};
      Transcripts transcripts = captured.transcripts;
      transcripts.logit_lengths = ViewOf(frames.data(), {2});
      const LossResult result =
          loss.Evaluate(*side_, captured.model, transcripts, {.gradients = true});
      side_->Copy(losses, result.losses);
      side_->Copy(gradient, hidden > 0 ? result.encoder_gradient : result.logits_gradient);
      frames = {-1, -1};
    };
    const auto replay = Capture(step);
    side_->Copy(input(captured), input(fresh));
    replay();
    replay();
    const Values replayed_losses = ToVector<double>(*side_, losses);
    const Values replayed_gradient = ToVector<double>(*side_, gradient);
    step();
    EXPECT_TRUE(Near(replayed_losses, ToVector<double>(*side_, losses), 0, 1e-4));
    EXPECT_TRUE(Near(replayed_gradient, ToVector<double>(*side_, gradient), 2e-3, 2e-3));
  }

  void* runtime_ = nullptr;
  cudaStream_t stream_ = nullptr;
  std::unique_ptr<Backend> side_;
};

Batch RaggedBatch() { return MakeBatch({{3, {1, 2}}}, 5, RaggedLogit); }

TEST_P(RuntimeTest, WorkWaitsForInputsThatComeLateOnItsStream) {
  const Batch batch = RaggedBatch();
  const Tensor source = Put(*side_, batch.logits, batch.shape, DType::kFloat32);
  const Tensor logits = Zeros(*side_, batch.shape, DType::kFloat32);
  const PlacedTranscripts transcripts(*side_, batch);
  const Tensor busy = Empty(*side_, {emulated() ? 16 : 1 << 26}, DType::kFloat32);
  for (int i = 0; i < 100; ++i) side_->Zero(busy.data, busy.bytes());
  side_->Copy(logits, source);
  const LossResult result = Loss(Options("blank=0")).Evaluate(*side_, Logits{logits}, transcripts);
  EXPECT_NEAR(ToVector<double>(*side_, result.losses)[0], 7.050641, 1e-5);
}

TEST_P(RuntimeTest, ADeviceThatIsNotCurrentIsUsedAndLeftSo) {
  int devices = 0;
  CALL(cudaGetDeviceCount, &devices);
  if (devices < 2) GTEST_SKIP() << "this machine has one GPU";
  CALL(cudaSetDevice, 1);
  EXPECT_NEAR(Compute(*side_, Options("blank=0"), RaggedBatch()).losses[0], 7.050641, 1e-5);
  const Tensor square = Put(*side_, {1, 2, 3, 4}, {2, 2}, DType::kFloat32);
  const Tensor product = Empty(*side_, {2, 2}, DType::kFloat32);
  side_->Gemm(square, square, product, {});
  EXPECT_EQ(ToVector<double>(*side_, product), Values({7, 10, 15, 22}));
  int current = -1;
  CALL(cudaGetDevice, &current);
  EXPECT_EQ(current, 1);
  CALL(cudaSetDevice, 0);
}

TEST_P(RuntimeTest, BothPassesReplayFromAGraph) {
  ExpectReplayAgrees(0);
  ExpectReplayAgrees(16);
}

TEST_P(RuntimeTest, TheFusedForwardPassReplaysFromAGraph) {
  const tools::ScopedSwitch fused("TREADLE_CUDA_FUSED_FORWARD", "1");
  ExpectReplayAgrees(16);
}

// As when a captured step overwrites the result of the step that warmed up.
TEST_P(RuntimeTest, ATensorFromBeforeACaptureMayDieInIt) {
  const Tensor values = Put(*side_, {1, 2}, {2}, DType::kFloat32);
  Tensor earlier = Zeros(*side_, {2}, DType::kFloat32);
  const auto replay = Capture([&] {
    earlier = {};
    side_->Copy(values, Zeros(*side_, {2}, DType::kFloat32));
  });
  replay();
  EXPECT_EQ(ToVector<double>(*side_, values), Values({0, 0}));
}

// As when a loader's thread goes on working while the training step is captured.
TEST_P(RuntimeTest, AnotherStreamMayAllocateFreeAndWaitDuringACapture) {
  cudaStream_t stream = nullptr;
  CALL(cudaStreamCreateWithFlags, &stream, cudaStreamNonBlocking);
  const auto other = Open({.stream = stream});
  const Tensor values = Put(*side_, {1, 2}, {2}, DType::kFloat32);
  Tensor earlier = Zeros(*other, {2}, DType::kFloat32);
  const auto replay = Capture([&] {
    earlier = {};
    EXPECT_EQ(ToVector<double>(*other, Zeros(*other, {1}, DType::kFloat32)), Values({0}));
    side_->Zero(values.data, values.bytes());
  });
  replay();
  EXPECT_EQ(ToVector<double>(*side_, values), Values({0, 0}));
  CALL(cudaStreamDestroy, stream);
}

TEST_P(RuntimeTest, LogitsWithNoCellsAreRefusedThoughTheLengthsAreOnTheDevice) {
  const PlacedTranscripts transcripts(*side_, RaggedBatch());
  for (const Shape& shape : {Shape{1, 0, 3, 5}, Shape{1, 3, 0, 5}}) {
    const Tensor logits = Empty(*side_, shape, DType::kFloat32);
    EXPECT_REFUSED(Loss(Options("blank=0")).Evaluate(*side_, Logits{logits}, transcripts),
                   InvalidArgument, "expected 1 or more of each");
  }
}

TEST_P(RuntimeTest, WaitingDuringACaptureIsRefusedWithoutSpoilingIt) {
  const Tensor values = Put(*side_, {1, 2}, {2}, DType::kFloat32);
  const auto replay = Capture([&] {
    EXPECT_REFUSED(ToVector<float>(*side_, values), Error, "CUDA graph");
    EXPECT_REFUSED(side_->Synchronize(), Error, "CUDA graph");
    side_->Zero(values.data, values.bytes());
  });
  EXPECT_EQ(ToVector<double>(*side_, values), Values({1, 2}));
  replay();
  EXPECT_EQ(ToVector<double>(*side_, values), Values({0, 0}));
}

TEST_P(RuntimeTest, TheFirstFaultIsRaisedOnceByAnyBackendOfTheDevice) {
  Batch batch = MakeBatch({{2, {1, 1}}, {2, {1, 1}}, {2, {1, 1}}}, 5, RaggedLogit);
  batch.utterances[1].labels = {7, 0};
  batch.utterances[2].labels = {0, 1};
  const Tensor logits = Put(*side_, batch.logits, batch.shape, DType::kFloat32);
  const PlacedTranscripts transcripts(*side_, batch);
  const LossResult result = Loss(Options("blank=0")).Evaluate(*side_, Logits{logits}, transcripts);
  const Values losses = ToVector<double>(*side_, result.losses);
  EXPECT_TRUE(std::isfinite(losses[0]) && std::isnan(losses[1]) && std::isnan(losses[2]));
  EXPECT_REFUSED(backend().RaisePending(), InvalidArgument, "utterance 1", "7 at position 0");
  EXPECT_NO_THROW(side_->Synchronize());
}

TEST_P(RuntimeTest, RunningOutOfMemoryIsAnErrorThatLeavesTheDeviceUsable) {
  EXPECT_REFUSED(backend().Allocate(size_t{1} << 42), Error, "out of memory", "4194304 MiB",
                 "cuda:0", "MiB are free");
  EXPECT_NEAR(Compute(backend(), Options("blank=0"), RaggedBatch()).losses[0], 7.050641, 1e-5);
}

TEST_P(RuntimeTest, UploadsOfAnySizeHaveReadTheHostWhenTheyReturn) {
  for (const int count : {1, 1000, 1001, 16385, 65536, 65537}) {
    std::vector<int> numbers(count);
    std::iota(numbers.begin(), numbers.end(), 5);
    std::vector<int> source = numbers;
    const Tensor copy = CopyTo(*side_, ViewOf(source.data(), {count}));
    std::fill(source.begin(), source.end(), 0);
    EXPECT_EQ(ToVector<int>(*side_, copy), numbers);
  }
}

TREADLE_ON_EVERY_GPU(RuntimeTest);

TEST(MissingHardware, IsNamed) {
  const Plugin& plugin = *EmulatedPlugin();
  const auto lacking = [](const char* what) {
    return tools::ScopedSwitch("TREADLE_EMULATION_LACKS", what);
  };
  EXPECT_REFUSED((lacking("driver"), plugin.count_devices()), Error, "driver is missing");
  EXPECT_REFUSED((lacking("device"), plugin.count_devices()), Error, "no device");
  const auto backend = plugin.open({.device = {DeviceType::kCuda}});
  EXPECT_REFUSED((lacking("kernels"), Compute(*backend, Options("blank=0"), RaggedBatch())), Error,
                 "no kernel for this GPU", "-DTREADLE_CUDA_ARCHITECTURES=90");
}

TEST(RealPlugin, LoadsWithoutCublasLt) {
  if (std::string_view(TREADLE_SHARED_RUNTIME).empty()) GTEST_SKIP() << "built without nvcc";
  ::testing::GTEST_FLAG(death_test_style) =
      "threadsafe";  // A new process, which has done no product.
  const auto probe = [] {
    const CudaStatus status = ProbeCuda();
    std::fputs(status.devices > 0 ? "driver" : status.problem.c_str(), stderr);
    const auto has = [](const char* name) {
      return dlopen(name, RTLD_LAZY | RTLD_NOLOAD) != nullptr;
    };
    std::_Exit(has("libcublasLt.so.12") || has("libcublasLt.so.13") ? 1 : 0);
  };
  EXPECT_EXIT(probe(), ::testing::ExitedWithCode(0), "driver");
}

// The emulation is worth having only if it notices mistakes.
class EmulationTest : public ::testing::Test {
 protected:
  void SetUp() override { ::testing::GTEST_FLAG(death_test_style) = "threadsafe"; }

  static void Run(void (*kernel)(int*), int* data = nullptr) {
    const cudaLaunchConfig_t config{1, 64, 64 * sizeof(int), nullptr};
    ASSERT_EQ(cudaLaunchKernelEx(&config, kernel, data), cudaSuccess);
  }
};

TEST_F(EmulationTest, AMissingBarrierGivesPoisonInOneOrder) {
  const auto kernel = [](int* out) {
    cuda::Shared<int>()[threadIdx.x] = 7;
    if (threadIdx.x == 40) *out = cuda::Shared<int>()[0];
  };
  auto* seen = static_cast<int*>(emulation::AllocatePinned(sizeof(int)));
  for (const auto& [order, expected] : {std::pair{"rising", 7}, std::pair{"falling", -1}}) {
    const tools::ScopedSwitch chosen("TREADLE_EMULATION_ORDER", order);
    Run(kernel, seen);
    EXPECT_EQ(*seen, expected);
  }
}

TEST_F(EmulationTest, UndefinedBehaviourAborts) {
  const auto divergent = [](int* /*data*/) {
    if (threadIdx.x % 2 == 0) __syncwarp();
    __syncthreads();
  };
  EXPECT_DEATH(Run(divergent), "deadlock");
  EXPECT_DEATH(Run([](int* /*data*/) { cuda::Shared<int>()[64] = 0; }), "past its shared memory");
  auto* block = static_cast<int*>(emulation::AllocateDevice(64));
  EXPECT_DEATH(*static_cast<volatile int*>(block) = 0, "");
  EXPECT_DEATH(Run([](int* data) { *reinterpret_cast<uint4*>(data + 1) = {}; }, block), "");
  EXPECT_DEATH((Run([](int* data) { data[16] = 0; }, block), emulation::FreeDevice(block)),
               "outside");
  emulation::FreeDevice(block);
  int on_host = 0;
  EXPECT_DEATH(cudaMemsetAsync(&on_host, 0, sizeof on_host, nullptr), "host pointer");
  EXPECT_DEATH(Run([](int* /*data*/) {}, &on_host), "host pointer");
}

}  // namespace
}  // namespace treadle::testing
