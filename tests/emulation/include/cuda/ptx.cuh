// What the instructions of cuda/ptx.cuh do. The approximations are about as coarse as the real
// ones.
#pragma once

#include <bit>
#include <cfloat>
#include <cmath>
#include <cstdint>

namespace treadle::cuda::ptx {

inline float Exp2(float x) {
  const float y = std::exp2(x);
  if (y < FLT_MIN || !std::isfinite(y)) return y < FLT_MIN ? 0 : y;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(y) + 1) & ~3U);  // Up to 2 ulp off.
}

inline float Log2(float x) { return std::rint(std::log2(x) * 0x1p22F) * 0x1p-22F; }

inline void Prefetch(const void* /*address*/) {}

}  // namespace treadle::cuda::ptx
