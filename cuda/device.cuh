// What most kernels need: their place in the grid, shared memory, 16-byte accesses and reductions
// across a warp.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include "cuda/ptx.cuh"
#include "treadle/kernels/math.h"

namespace treadle::cuda {

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = 0xFFFFFFFFU;

__device__ inline int Lane() { return static_cast<int>(threadIdx.x % kWarp); }
__device__ inline int64_t ThreadInGrid() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ inline int64_t ThreadsInGrid() { return int64_t{gridDim.x} * blockDim.x; }

extern __shared__ uint4 dynamic_shared[];

/// The block's `Grid::shared_bytes`, aligned to 16 bytes.
template <class T>
__device__ T* Shared() {
  return reinterpret_cast<T*>(dynamic_shared);
}

/// The type that arithmetic on T is done in.
template <class T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

inline constexpr float kLog2E = 1.4426950408889634F;
inline constexpr float kLn2 = 0.6931471805599453F;

/// In float these are one multiplication and one instruction of the special-function unit.
__device__ inline float FastExp(float x) { return ptx::Exp2(x * kLog2E); }
__device__ inline double FastExp(double x) { return exp(x); }
__device__ inline float FastLog(float x) { return ptx::Log2(x) * kLn2; }
__device__ inline double FastLog(double x) { return log(x); }

/// The maximum in one instruction. It drops a NaN.
__device__ inline float Max(float a, float b) { return fmaxf(a, b); }
__device__ inline double Max(double a, double b) { return fmax(a, b); }

/// Rounds two floats to a 16-bit T in one instruction. `low` comes first in memory.
template <class T>
__device__ uint32_t PackPair(float low, float high) {
  if constexpr (std::is_same_v<T, Float16>) {
    return BitsAs<uint32_t>(__floats2half2_rn(low, high));
  } else {
    return BitsAs<uint32_t>(__floats2bfloat162_rn(low, high));
  }
}

/// The floating-point elements of one 16-byte access, widened. Index it only in unrolled loops.
template <class T>
struct Vector {
  static constexpr int kSize = 16 / sizeof(T);
  Wide<T> values[kSize];

  __device__ Wide<T>& operator[](int i) { return values[i]; }
  __device__ Wide<T> operator[](int i) const { return values[i]; }

  __device__ friend Vector operator+(Vector a, const Vector& b) {
#pragma unroll
    for (int i = 0; i < kSize; ++i) a[i] += b[i];
    return a;
  }

  __device__ static Vector Unpack(uint4 bits) {
    if constexpr (sizeof(T) > 2) {
      return BitsAs<Vector>(bits);
    } else {
      const uint32_t words[] = {bits.x, bits.y, bits.z, bits.w};
      Vector vector;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        vector[2 * i] = Widen(T{static_cast<uint16_t>(words[i])});
        vector[2 * i + 1] = std::is_same_v<T, BFloat16>
                                ? BitsAs<float>(words[i] & 0xFFFF0000U)
                                : Widen(T{static_cast<uint16_t>(words[i] >> 16)});
      }
      return vector;
    }
  }

  __device__ uint4 Pack() const {
    if constexpr (sizeof(T) > 2) {
      return BitsAs<uint4>(*this);
    } else {
      return {PackPair<T>(values[0], values[1]), PackPair<T>(values[2], values[3]),
              PackPair<T>(values[4], values[5]), PackPair<T>(values[6], values[7])};
    }
  }

  /// The addresses must be aligned to 16 bytes.
  __device__ static Vector Load(const T* from) {
    const uint4 bits = *reinterpret_cast<const uint4*>(from);
    return Unpack(bits);
  }
  __device__ void Store(T* to) const { *reinterpret_cast<uint4*>(to) = Pack(); }
};

TREADLE_HD bool IsAligned(const void* address, size_t bytes = 16) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

/// Reduces over each aligned group of `lanes` lanes, a power of two, and gives every lane the same
/// bits. The whole warp must call these.
template <class T>
__device__ T WarpSum(T value, int lanes = kWarp) {
#pragma unroll
  for (int offset = kWarp / 2; offset > 0; offset /= 2) {
    const T other = __shfl_xor_sync(kAllLanes, value, offset);  // It is cheaper than a branch.
    if (offset < lanes) value += other;
  }
  return value;
}
template <class T>
__device__ T WarpMax(T value, int lanes = kWarp) {
#pragma unroll
  for (int offset = kWarp / 2; offset > 0; offset /= 2) {
    const T other = __shfl_xor_sync(kAllLanes, value, offset);
    if (offset >= lanes) continue;
    if constexpr (std::is_integral_v<T>) {
      value = Larger(value, other);
    } else {
      value = Max(value, other);
    }
  }
  return value;
}

/// The whole warp calls `body(lane)` for each lane, in order, that passes true.
template <class Body>
__device__ void ForEachLane(bool chosen, const Body& body) {
  for (unsigned lanes = __ballot_sync(kAllLanes, chosen); lanes != 0; lanes &= lanes - 1) {
    body(__ffs(static_cast<int>(lanes)) - 1);
  }
}

/// The first index below `count` where `holds`, which never turns false again, is true; or `count`.
template <class Index, class Predicate>
__device__ Index FirstWhere(Index count, const Predicate& holds) {
  Index begin = 0;
  while (begin < count) {
    const Index middle = begin + (count - begin) / 2;
    if (holds(middle)) {
      count = middle;
    } else {
      begin = middle + 1;
    }
  }
  return begin;
}

}  // namespace treadle::cuda
