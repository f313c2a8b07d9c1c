#include "treadle/cpu/cpu_backend.h"

#include <hwy/targets.h>

#include <algorithm>
#include <cstring>

#include "treadle/backend/host_memory.h"
#include "treadle/base/check.h"
#include "treadle/base/parallel.h"
#include "treadle/cpu/cpu_loss.h"
#include "treadle/cpu/cpu_nn.h"
#include "treadle/cpu/gemm.h"

namespace treadle {
namespace {

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const BackendOptions& options) : Backend(options), loss_(*this) {}

  std::string Description() const override {
    const int64_t targets = hwy::SupportedTargets() & HWY_TARGETS;
    const int64_t best = targets & -targets;
    return fmt::format("{}, {} thread{}", best <= HWY_AVX3 ? "AVX-512" : hwy::TargetName(best),
                       HostThreads(), HostThreads() == 1 ? "" : "s");
  }

  void Zero(void* data, size_t bytes) override {
    ParallelRanges(static_cast<int64_t>(bytes), 2 << 20, [=](int64_t begin, int64_t end) {
      std::memset(static_cast<char*>(data) + begin, 0, end - begin);
    });
  }
  void Upload(void* to, const void* host, size_t bytes) override { Download(to, host, bytes); }
  void Download(void* host, const void* from, size_t bytes) override {
    std::copy_n(static_cast<const char*>(from), bytes, static_cast<char*>(host));
  }
  void Copy(const TensorView& to, const TensorView& from) override { CopyOnHost(to, from); }
  void Gemm(const TensorView& a, const TensorView& b, const TensorView& c,
            const GemmOptions& options) override {
    CpuGemm(a, b, c, options);
  }
  // Work on the CPU is done, and its faults are thrown, by the time a call returns.
  void RaisePending() override {}
  void Synchronize() override {}
  LossKernels& loss() override { return loss_; }
  NnKernels& nn() override { return nn_; }

 private:
  std::shared_ptr<Allocator> DefaultAllocator() override { return HostAllocator(); }

  CpuLoss loss_;
  CpuNn nn_{*this};
};

}  // namespace

std::unique_ptr<Backend> OpenCpuBackend(const BackendOptions& options) {
  return std::make_unique<CpuBackend>(options);
}

}  // namespace treadle
