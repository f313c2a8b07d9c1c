// A backend's place on a GPU, and the checks around every call to the CUDA runtime.
#pragma once

#include <cuda_runtime.h>

#include <new>
#include <string>

#include "treadle/backend/backend.h"

namespace treadle::cuda {

/// Throws an Error that names `action` and the cause, unless `status` is success.
void Check(cudaError_t status, const char* action);

/// Surrounds every call to CUDA and its libraries. It makes a device current, and lifts the ban
/// that a graph capture puts on allocating, freeing and waiting anywhere else in the process.
class DeviceGuard {
 public:
  explicit DeviceGuard(int device);
  /// For destructors. If the device cannot be selected, the calls that follow fail.
  DeviceGuard(int device, std::nothrow_t /*tag*/) noexcept;
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;
  ~DeviceGuard();

 private:
  int device_;
  int previous_;
  cudaError_t status_;
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

struct FaultBox;

/// What the process knows and keeps for one device.
struct Gpu {
  int index = 0;
  std::string name;
  int architecture = 0;  ///< 90 for sm_90.
  int multiprocessors = 0;
  size_t shared_bytes = 0;  ///< The most that one block can have.
  cudaMemPool_t pool = nullptr;
  FaultBox* faults = nullptr;
};

/// Sets the device up on first use. The result lasts as long as the process.
const Gpu& GpuAt(int index);

/// Where kernels are launched (see launch.cuh), and where their scratch comes from.
class Stream {
 public:
  explicit Stream(Backend& backend) : backend_(backend), gpu_(GpuAt(backend.device().index)) {}

  Backend& backend() const { return backend_; }
  const Gpu& gpu() const { return gpu_; }
  cudaStream_t handle() const { return static_cast<cudaStream_t>(backend_.options().stream); }
  /// Whether work is being recorded into a graph, so that the host cannot wait for a result.
  bool capturing() const;
  /// Scratch for cuBLASLt or cuDNN, which want more alignment than an allocator promises.
  std::shared_ptr<void> Workspace(size_t bytes) const;

 private:
  Backend& backend_;
  const Gpu& gpu_;
};

}  // namespace treadle::cuda
