// The backend, and the plug-in's entry point.
#include <atomic>
#include <mutex>
#include <unordered_set>
#include <vector>

#include "cuda/cuda_loss.h"
#include "cuda/cuda_nn.h"
#include "cuda/faults.h"
#include "cuda/gemm.h"
#include "cuda/transfer.h"
#include "treadle/backend/plugin.h"
#include "treadle/base/check.h"

namespace treadle::cuda {
namespace {

// Stream-ordered blocks from the device's pool. Under capture they are the graph's, and CUDA frees
// no others, so those wait for the next Free() outside a capture.
class PoolAllocator final : public Allocator {
 public:
  explicit PoolAllocator(const Stream& stream) : gpu_(stream.gpu()), stream_(stream.handle()) {}

  void* Allocate(size_t bytes) override {
    Require<Error>(gpu_.pool != nullptr, "{} has no memory pools; give the backend an allocator",
                   gpu_.name);
    const DeviceGuard guard(gpu_.index);
    void* block = nullptr;
    const cudaError_t status = cudaMallocFromPoolAsync(&block, bytes, gpu_.pool, stream_);
    if (status == cudaErrorMemoryAllocation) FailForLackOf(bytes);
    Check(status, "allocating memory");
    if (Capturing()) {
      const std::lock_guard lock(mutex_);
      captured_.insert(block);
    }
    return block;
  }

  // Errors are dropped: at exit the runtime may be gone, and a fault shows again in the next call.
  void Free(void* block, size_t /*bytes*/) noexcept override {
    const DeviceGuard guard(gpu_.index, std::nothrow);
    Release(block);
    cudaGetLastError();  // Or CUB would report it as its own.
  }

 private:
  // The pool would keep whatever it took in the attempt.
  [[noreturn]] void FailForLackOf(size_t bytes) const {
    size_t free = 0;
    size_t total = 0;
    cudaMemPoolTrimTo(gpu_.pool, 0);
    cudaMemGetInfo(&free, &total);
    cudaGetLastError();
    Fail<OutOfMemory>(
        "out of memory: cannot allocate {} MiB on cuda:{} ({}), where {} of {} MiB are free",
        (bytes + (1 << 20) - 1) >> 20, gpu_.index, gpu_.name, free >> 20, total >> 20);
  }

  bool Capturing() const {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    cudaStreamIsCapturing(stream_, &status);
    return status != cudaStreamCaptureStatusNone;
  }

  void Release(void* block) {
    const std::lock_guard lock(mutex_);
    if (captured_.erase(block) > 0) {
      cudaFreeAsync(block, stream_);
      return;
    }
    waiting_.push_back(block);
    if (Capturing()) return;
    for (void* waiting : waiting_) cudaFreeAsync(waiting, stream_);
    waiting_.clear();
  }

  const Gpu& gpu_;
  cudaStream_t stream_;
  std::mutex mutex_;  // A tensor may die in any thread.
  std::unordered_set<void*> captured_;
  std::vector<void*> waiting_;
};

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(const BackendOptions& options) : Backend(options) {}

  std::string Description() const override {
    return fmt::format("{} (sm_{})", stream_.gpu().name, stream_.gpu().architecture);
  }

  void Zero(void* data, size_t bytes) override {
    if (bytes == 0) return;
    const DeviceGuard guard(device().index);
    Check(cudaMemsetAsync(data, 0, bytes, stream_.handle()), "zeroing memory");
  }

  void Upload(void* to, const void* host, size_t bytes) override {
    cuda::Upload(stream_, to, host, bytes);
  }

  void Download(void* host, const void* from, size_t bytes) override {
    RequireNoCapture();
    const DeviceGuard guard(device().index);
    if (bytes > 0) {
      Check(cudaMemcpyAsync(host, from, bytes, cudaMemcpyDeviceToHost, stream_.handle()),
            "downloading");
    }
    Check(cudaStreamSynchronize(stream_.handle()), "downloading");
  }

  void Copy(const TensorView& to, const TensorView& from) override {
    cuda::Copy(stream_, to, from);
  }

  void Gemm(const TensorView& a, const TensorView& b, const TensorView& c,
            const GemmOptions& options) override {
    cuda::Gemm(stream_, a, b, c, options);
  }

  void RaisePending() override {
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    FaultBox& box = *stream_.gpu().faults;
    const std::atomic_ref state(box.state);
    if (state.load() != FaultBox::kFull) return;
    const Fault fault = box.fault;
    state.store(FaultBox::kEmpty);
    throw InvalidArgument(Describe(fault));
  }

  void Synchronize() override {
    RequireNoCapture();
    const DeviceGuard guard(device().index);
    Check(cudaStreamSynchronize(stream_.handle()), "waiting for the stream");
    RaisePending();
  }

  LossKernels& loss() override { return loss_; }
  NnKernels& nn() override { return nn_; }

 private:
  std::shared_ptr<Allocator> DefaultAllocator() override {
    if (!allocator_) allocator_ = std::make_shared<PoolAllocator>(stream_);
    return allocator_;
  }

  // Waiting would spoil the capture, with a message that does not say why.
  void RequireNoCapture() const {
    Require<Error>(!stream_.capturing(),
                   "this call must wait for the GPU, which it cannot do while a CUDA graph is "
                   "being captured");
  }

  Stream stream_{*this};
  std::shared_ptr<Allocator> allocator_;
  CudaLoss loss_{stream_};
  CudaNn nn_{stream_};
};

int CountDevices() {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  Require<Error>(driver > 0, "the NVIDIA driver is missing (libcuda.so.1 cannot be loaded)");
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  Require<Error>(status != cudaErrorInsufficientDriver,
                 "the NVIDIA driver is too old: it supports CUDA {}.{}, but treadle was built with "
                 "CUDA {}",
                 driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
  if (status != cudaErrorNoDevice) Check(status, "starting the driver");
  Require<Error>(count > 0, "the NVIDIA driver finds no device (is CUDA_VISIBLE_DEVICES set?)");
  return count;
}

std::unique_ptr<Backend> Open(const BackendOptions& options) {
  return std::make_unique<CudaBackend>(options);
}

}  // namespace
}  // namespace treadle::cuda

const treadle::Plugin* TreadlePlugin() {
  static constexpr treadle::Plugin kPlugin{TREADLE_VERSION, treadle::cuda::CountDevices,
                                           treadle::cuda::Open};
  return &kPlugin;
}
