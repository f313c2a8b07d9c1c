// A stand-in for the part of the CUDA runtime that cuda/ uses. There are two small devices. Work
// runs as soon as it is queued, unless its stream is capturing a graph.
// NOLINTBEGIN: the names are CUDA's.
#pragma once

#include <cstring>
#include <tuple>

#include "device_functions.h"
#include "emulation.h"

#define CUDART_VERSION 13000

#pragma GCC visibility push(default)

enum cudaError_t {
  cudaSuccess = 0,
  cudaErrorInvalidValue = 1,
  cudaErrorMemoryAllocation = 2,
  cudaErrorInvalidConfiguration = 9,
  cudaErrorInsufficientDriver = 35,
  cudaErrorNoDevice = 100,
  cudaErrorInvalidDevice = 101,
  cudaErrorNoKernelImageForDevice = 209,
  cudaErrorUnsupportedPtxVersion = 222,
  cudaErrorInvalidResourceHandle = 400,
  cudaErrorStreamCaptureUnsupported = 900,
  cudaErrorStreamCaptureImplicit = 906,
};
enum cudaMemcpyKind {
  cudaMemcpyHostToDevice = 1,
  cudaMemcpyDeviceToHost,
  cudaMemcpyDeviceToDevice
};
enum cudaStreamCaptureMode { cudaStreamCaptureModeGlobal = 0, cudaStreamCaptureModeRelaxed = 2 };
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize = 8 };
enum cudaMemoryType { cudaMemoryTypeUnregistered };
enum { cudaStreamNonBlocking = 1 };
enum { cudaHostAllocPortable = 1, cudaHostAllocMapped = 2 };
enum { cudaMemAllocationTypePinned = 1, cudaMemLocationTypeDevice = 1 };
enum cudaMemPoolAttr { cudaMemPoolAttrReleaseThreshold = 4 };

using cudaStream_t = struct CUstream_st*;
using cudaGraph_t = struct CUgraph_st*;
using cudaGraphExec_t = cudaGraph_t;
using cudaMemPool_t = struct CUmemPoolHandle_st*;

struct cudaDeviceProp {
  char name[256];
  int major, minor, multiProcessorCount, memoryPoolsSupported;
  size_t sharedMemPerBlockOptin;
};
struct cudaMemPoolProps {
  int allocType;
  struct {
    int type, id;
  } location;
};
struct cudaPointerAttributes {
  cudaMemoryType type;
};
struct cudaFuncAttributes {
  size_t sharedSizeBytes;
};
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

extern "C" {
const char* cudaGetErrorString(cudaError_t error);
cudaError_t cudaDriverGetVersion(int* version);
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device);
cudaError_t cudaHostAlloc(void** block, size_t bytes, unsigned flags);
cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties);
cudaError_t cudaMallocFromPoolAsync(void** block, size_t bytes, cudaMemPool_t pool,
                                    cudaStream_t stream);
cudaError_t cudaFreeAsync(void* block, cudaStream_t stream);
cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t stream);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status);
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode);
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode);
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph);
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* runnable, cudaGraph_t graph,
                                          unsigned long long flags);
cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream);
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph);
cudaError_t cudaGraphDestroy(cudaGraph_t graph);
}

namespace treadle::emulation {

/// Runs `work` with device memory open, or records it if the stream is capturing.
cudaError_t Enqueue(cudaStream_t stream, std::function<void()> work);
/// As CUB does it: without `scratch`, only says in `bytes` how much is needed.
cudaError_t EnqueueWithScratch(void* scratch, size_t& bytes, cudaStream_t stream,
                               std::function<void()> work);
cudaError_t AllowShared(const void* kernel, int bytes);
/// Checks a launch against the limits of an H100.
cudaError_t CheckLaunch(const cudaLaunchConfig_t& config, const void* kernel);
/// Poisons every `__shared__` array of the library that holds `kernel`.
void PoisonStaticShared(const void* kernel);

/// Refuses an argument that is a host pointer. Structures are not searched: their padding may hold
/// stale bytes that look like one.
template <class Parameter>
void CheckArgument([[maybe_unused]] const Parameter& argument) {
  if constexpr (std::is_pointer_v<Parameter>) RequireOffHost(argument, "a kernel");
}

}  // namespace treadle::emulation

#pragma GCC visibility pop

namespace treadle::cuda {
// What cuda/device.cuh declares.
inline __shared__ uint4 dynamic_shared[emulation::kSharedBytes / sizeof(uint4)];
}  // namespace treadle::cuda

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) {
  return cudaSuccess;
}
inline cudaError_t cudaMemPoolTrimTo(cudaMemPool_t, size_t) { return cudaSuccess; }
inline cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = *total = treadle::emulation::kLargestBlock;
  return cudaSuccess;
}
inline cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void*) {
  *attributes = {cudaMemoryTypeUnregistered};
  return cudaSuccess;
}

template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, Kernel*) {
  *attributes = {};
  return cudaSuccess;
}
template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute, int bytes) {
  return treadle::emulation::AllowShared(reinterpret_cast<const void*>(kernel), bytes);
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments&&... arguments) {
  namespace emulation = treadle::emulation;
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "a kernel's arguments may take 4 KiB");
  static_assert((std::is_trivially_copyable_v<Parameters> && ...));
  const auto* address = reinterpret_cast<const void*>(kernel);
  if (const cudaError_t error = emulation::CheckLaunch(*config, address)) return error;
  (emulation::CheckArgument<Parameters>(arguments), ...);
  return emulation::Enqueue(
      config->stream, [=, launch = *config, copies = std::tuple<Parameters...>(arguments...)] {
        void* shared = treadle::cuda::dynamic_shared;
        emulation::PoisonStaticShared(address);
        emulation::RunGrid(launch.gridDim, launch.blockDim, shared, launch.dynamicSmemBytes,
                           [&] { std::apply(kernel, copies); });
      });
}
// NOLINTEND
