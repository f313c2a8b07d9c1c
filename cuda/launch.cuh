// Launching kernels. Nothing else in cuda/ does, and `<<<>>>` is never used, so that the same
// source also compiles for the host: see docs/gpu.md.
#pragma once

#include <algorithm>

#include "cuda/device.cuh"
#include "cuda/stream.h"

namespace treadle::cuda {

inline constexpr int64_t kMaxBlocks = INT32_MAX;  ///< Along x.
inline constexpr int kMaxBlocksY = 65535;

struct Grid {
  dim3 blocks;
  dim3 threads;
  size_t shared_bytes = 0;  ///< For Shared(). Up to `Gpu::shared_bytes`.
};

/// Enough blocks for `count` items at `per_block` each, or as many as a grid can have.
inline unsigned BlocksFor(int64_t count, int64_t per_block) {
  return static_cast<unsigned>(std::min(CeilDiv(count, per_block), kMaxBlocks));
}

/// Queues `kernel(arguments...)` on the stream's device, whichever is current. An empty grid does
/// nothing.
template <class... Parameters, class... Arguments>
void Launch(const Stream& stream, void (*kernel)(Parameters...), const Grid& grid,
            const Arguments&... arguments) {
  if (grid.blocks.x == 0 || grid.blocks.y == 0 || grid.blocks.z == 0) return;
  const DeviceGuard guard(stream.gpu().index);
  if (grid.shared_bytes > 32 << 10) {  // Past 48 KiB, static arrays included, a kernel must ask.
    cudaFuncAttributes attributes{};
    Check(cudaFuncGetAttributes(&attributes, kernel), "loading a kernel");
    const auto most = static_cast<int>(stream.gpu().shared_bytes - attributes.sharedSizeBytes);
    Check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most),
          "asking for shared memory");
  }
  cudaLaunchConfig_t config{};
  config.gridDim = grid.blocks;
  config.blockDim = grid.threads;
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = stream.handle();
  Check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
}

template <class Body>
__global__ void ForEachKernel(int64_t count, const __grid_constant__ Body body) {
  for (int64_t index = ThreadInGrid(); index < count; index += ThreadsInGrid()) body(index);
}

/// Calls `body(index)` on the device for each index below `count`. `Body` is plain data with a
/// const `__device__` call operator.
template <class Body>
void ForEach(const Stream& stream, int64_t count, const Body& body) {
  constexpr int kThreads = 256;
  Launch(stream, ForEachKernel<Body>, {BlocksFor(count, kThreads), kThreads}, count, body);
}

}  // namespace treadle::cuda
