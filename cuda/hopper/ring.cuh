// Shared memory that one side of a block fills while the other uses it.
#pragma once

#include "cuda/device.cuh"
#include "cuda/hopper/ptx.cuh"

namespace treadle::cuda::hopper {

/// Buffers that are filled and used in turn. Each has a pair of barriers, "full" and "free".
struct Ring {
  uint4* buffers;
  uint64_t* barriers;
  int count;
  int index = 0;
  uint32_t lap = 0;  ///< Its parity.

  __device__ uint64_t* full(int at) const { return barriers + 2 * at; }
  __device__ uint64_t* free(int at) const { return barriers + 2 * at + 1; }
  __device__ void WaitFull() const { ptx::Wait(full(index), lap); }
  __device__ void WaitFree() const { ptx::Wait(free(index), lap ^ 1); }
  __device__ int previous() const { return (index == 0 ? count : index) - 1; }

  __device__ void Advance() {
    if (++index < count) return;
    index = 0;
    lap ^= 1;
  }

  __device__ void Init(int fillers, int users) const {
    for (int at = 0; at < count; ++at) {
      ptx::InitBarrier(full(at), fillers);
      ptx::InitBarrier(free(at), users);
    }
  }
};

}  // namespace treadle::cuda::hopper
