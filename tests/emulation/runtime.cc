// Devices, streams and graphs.
#include <cuda_runtime.h>
#include <link.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's.
struct CUgraph_st {
  std::vector<std::function<void()>> work;
  std::vector<std::shared_ptr<void>> blocks;  // Freed during the capture, but used by each replay.
};

struct CUstream_st {
  int device;
  std::unique_ptr<CUgraph_st> capture;
  std::set<void*> captured_blocks;
};

namespace treadle::emulation {
namespace {

constexpr int kDevices = 2;

thread_local int current_device = 0;
thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
std::atomic<int> captures = 0;

std::mutex shared_mutex;
std::map<std::pair<int, const void*>, size_t> shared_limits;  // By device and kernel.

bool Capturing(cudaStream_t stream) { return stream != nullptr && stream->capture != nullptr; }

// For calls that allocate, free or wait, unless they go to the capturing stream itself.
cudaError_t CheckOutsideCapture() {
  const bool refused = captures > 0 && capture_mode != cudaStreamCaptureModeRelaxed;
  return refused ? cudaErrorStreamCaptureUnsupported : cudaSuccess;
}

// TREADLE_EMULATION_LACKS=driver, device or kernels makes a machine that cannot run treadle.
bool Lacks(std::string_view what) {
  const char* lacking = std::getenv("TREADLE_EMULATION_LACKS");
  return lacking != nullptr && what == lacking;
}

}  // namespace

cudaError_t Enqueue(cudaStream_t stream, std::function<void()> work) {
  if (stream == nullptr && captures > 0) return cudaErrorStreamCaptureImplicit;
  if (stream != nullptr && stream->device != current_device) return cudaErrorInvalidResourceHandle;
  if (Capturing(stream)) {
    stream->capture->work.push_back(std::move(work));
  } else {
    const DeviceAccess access;
    work();
  }
  return cudaSuccess;
}

cudaError_t EnqueueWithScratch(void* scratch, size_t& bytes, cudaStream_t stream,
                               std::function<void()> work) {
  constexpr size_t kNeeded = 767;
  if (scratch == nullptr) {
    bytes = kNeeded;
    return cudaSuccess;
  }
  const cudaError_t status = cudaMemsetAsync(scratch, 0, kNeeded, stream);
  return status != cudaSuccess ? status : Enqueue(stream, std::move(work));
}

cudaError_t AllowShared(const void* kernel, int bytes) {
  if (static_cast<size_t>(bytes) > kSharedBytes) return cudaErrorInvalidValue;
  const std::lock_guard lock(shared_mutex);
  shared_limits[{current_device, kernel}] = bytes;
  return cudaSuccess;
}

cudaError_t CheckLaunch(const cudaLaunchConfig_t& config, const void* kernel) {
  if (Lacks("kernels")) return cudaErrorNoKernelImageForDevice;
  const auto within = [](uint64_t value, uint64_t most) { return value >= 1 && value <= most; };
  const dim3 blocks = config.gridDim;
  const dim3 threads = config.blockDim;
  if (!within(blocks.x, INT32_MAX) || !within(blocks.y, 65535) || !within(blocks.z, 65535) ||
      !within(uint64_t{threads.x} * threads.y * threads.z, 1024) || threads.z > 64) {
    return cudaErrorInvalidConfiguration;
  }
  const std::lock_guard lock(shared_mutex);
  const size_t limit = shared_limits.try_emplace({current_device, kernel}, 48 << 10).first->second;
  return config.dynamicSmemBytes <= limit ? cudaSuccess : cudaErrorInvalidValue;
}

// `__shared__` is thread_local, so those arrays are the whole of their library's thread storage.
void PoisonStaticShared(const void* kernel) {
  const auto visit = [](dl_phdr_info* library, size_t /*size*/, void* address) {
    bool holds_kernel = false;
    size_t bytes = 0;
    for (int i = 0; i < library->dlpi_phnum; ++i) {
      const auto& segment = library->dlpi_phdr[i];
      const auto offset =
          reinterpret_cast<uintptr_t>(address) - library->dlpi_addr - segment.p_vaddr;
      holds_kernel |= segment.p_type == PT_LOAD && offset < segment.p_memsz;
      if (segment.p_type == PT_TLS) bytes = segment.p_memsz;
    }
    if (holds_kernel && library->dlpi_tls_data != nullptr) {
      std::memset(library->dlpi_tls_data, kPoison, bytes);
    }
    return holds_kernel ? 1 : 0;
  };
  dl_iterate_phdr(visit, const_cast<void*>(kernel));
}

extern "C" {

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaErrorInvalidConfiguration:
      return "invalid configuration argument";
    case cudaErrorNoKernelImageForDevice:
      return "no kernel image is available for execution on the device";
    case cudaErrorInvalidResourceHandle:
      return "the stream belongs to another device";
    case cudaErrorStreamCaptureUnsupported:
      return "operation not permitted when stream is capturing";
    case cudaErrorStreamCaptureImplicit:
      return "operation would make the legacy stream depend on a capturing blocking stream";
    default:
      return "invalid argument";
  }
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = Lacks("driver") ? 0 : CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (Lacks("device")) return cudaErrorNoDevice;
  *count = kDevices;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= kDevices) return cudaErrorInvalidDevice;
  current_device = device;
  return cudaSuccess;
}

// Few multiprocessors, so that small inputs take the paths that large ones take on a real GPU.
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {"emulated GPU", 9, 0, 2, 1, kSharedBytes};
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** block, size_t bytes, unsigned /*flags*/) {
  *block = AllocatePinned(bytes);
  return CheckOutsideCapture();
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* /*properties*/) {
  *pool = reinterpret_cast<cudaMemPool_t>(&captures);  // Any address will do.
  return CheckOutsideCapture();
}

cudaError_t cudaMallocFromPoolAsync(void** block, size_t bytes, cudaMemPool_t /*pool*/,
                                    cudaStream_t stream) {
  if (!Capturing(stream) && CheckOutsideCapture() != cudaSuccess) return CheckOutsideCapture();
  *block = AllocateDevice(bytes);
  if (Capturing(stream)) stream->captured_blocks.insert(*block);
  return *block != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFreeAsync(void* block, cudaStream_t stream) {
  std::shared_ptr<void> owner(block, FreeDevice);
  if (!Capturing(stream)) {
    if (CheckOutsideCapture() != cudaSuccess) Abort("a free on another stream spoiled a capture");
    return cudaSuccess;
  }
  if (stream->captured_blocks.erase(block) == 0) Abort("a capture freed a block from outside it");
  stream->capture->blocks.push_back(std::move(owner));
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t stream) {
  RequireOffHost(data, "cudaMemsetAsync");
  return Enqueue(stream, [=] { std::memset(data, value, bytes); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (kind != cudaMemcpyDeviceToHost) RequireOffHost(to, "cudaMemcpyAsync");
  if (kind != cudaMemcpyHostToDevice) RequireOffHost(from, "cudaMemcpyAsync");
  return Enqueue(stream, [=] { std::memmove(to, from, bytes); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = new CUstream_st{current_device, nullptr};
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const bool refused = Capturing(stream) || CheckOutsideCapture() != cudaSuccess;
  return refused ? cudaErrorStreamCaptureUnsupported : Enqueue(stream, [] {});
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  *status = Capturing(stream) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  stream->capture = std::make_unique<CUgraph_st>();
  ++captures;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = stream->capture.release();
  --captures;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* runnable, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  *runnable = new CUgraph_st(*graph);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  return Enqueue(stream, [=] {
    for (const auto& work : graph->work) work();
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return cudaGraphDestroy(graph); }

}  // extern "C"
}  // namespace treadle::emulation
// NOLINTEND(readability-identifier-naming)
