#include "cuda/stream.h"

#include <map>
#include <mutex>

#include "cuda/faults.h"
#include "treadle/base/check.h"

namespace treadle::cuda {
namespace {

// A pool of our own, so that it can keep its memory between calls without changing anyone else's.
cudaMemPool_t MakePool(int device) {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = device;
  cudaMemPool_t pool = nullptr;
  Check(cudaMemPoolCreate(&pool, &properties), "creating a memory pool");
  uint64_t kept = UINT64_MAX;
  Check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept),
        "creating a memory pool");
  return pool;
}

Gpu SetUp(int index) {
  const DeviceGuard guard(index);
  cudaDeviceProp properties{};
  Check(cudaGetDeviceProperties(&properties, index), "reading the device's properties");
  // With unified addressing, which every 64-bit platform has, the device uses the same pointer.
  // This call also makes the context, so it is the one to fail if others have filled the device.
  void* box = nullptr;
  Check(cudaHostAlloc(&box, sizeof(FaultBox), cudaHostAllocMapped | cudaHostAllocPortable),
        "starting on the device");
  return {.index = index,
          .name = properties.name,
          .architecture = 10 * properties.major + properties.minor,
          .multiprocessors = properties.multiProcessorCount,
          .shared_bytes = properties.sharedMemPerBlockOptin,
          .pool = properties.memoryPoolsSupported != 0 ? MakePool(index) : nullptr,
          .faults = new (box) FaultBox};
}

}  // namespace

void Check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the next call would report it again.
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorUnsupportedPtxVersion) {
    int device = 0;
    cudaGetDevice(&device);
    const Gpu& gpu = GpuAt(device);
    Fail<Error>(
        "no kernel for this GPU: {} is sm_{}, but treadle was built for {} ({}); build it with "
        "-DTREADLE_CUDA_ARCHITECTURES={}",
        gpu.name, gpu.architecture, TREADLE_CUDA_ARCHITECTURES, cudaGetErrorString(status),
        gpu.architecture);
  }
  Fail<Error>("CUDA failed while {}: {}", action, cudaGetErrorString(status));
}

DeviceGuard::DeviceGuard(int device) : DeviceGuard(device, std::nothrow) {
  Check(status_, "selecting a device");
}

DeviceGuard::DeviceGuard(int device, std::nothrow_t /*tag*/) noexcept
    : device_(device), previous_(device) {
  cudaThreadExchangeStreamCaptureMode(&mode_);
  status_ = cudaGetDevice(&previous_);
  if (previous_ != device_) status_ = cudaSetDevice(device_);
}

DeviceGuard::~DeviceGuard() {
  if (previous_ != device_) cudaSetDevice(previous_);
  cudaThreadExchangeStreamCaptureMode(&mode_);
}

const Gpu& GpuAt(int index) {
  static std::recursive_mutex mutex;
  static auto& gpus = *new std::map<int, Gpu>;  // Tensors may be freed after static destructors.
  const std::lock_guard lock(mutex);
  if (!gpus.contains(index)) gpus.emplace(index, SetUp(index));
  return gpus.at(index);
}

bool Stream::capturing() const {
  const DeviceGuard guard(gpu_.index);
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  Check(cudaStreamIsCapturing(handle(), &status), "asking whether a graph is being captured");
  return status != cudaStreamCaptureStatusNone;
}

std::shared_ptr<void> Stream::Workspace(size_t bytes) const {
  constexpr size_t kAlignment = 256;
  if (bytes == 0) return nullptr;
  size_t room = bytes + kAlignment;
  const std::shared_ptr<void> storage = backend_.Allocate(room);
  void* block = storage.get();
  return {storage, std::align(kAlignment, bytes, block, room)};
}

}  // namespace treadle::cuda
