// Scalar arithmetic that both devices compile.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "treadle/base/dtype.h"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

namespace treadle {

inline constexpr double kInfinity = __builtin_inf();
inline constexpr double kLogZero = -kInfinity;
inline constexpr double kNan = __builtin_nan("");

template <class T>
TREADLE_HD T Larger(T a, T b) {
  return a > b ? a : b;
}
template <class T>
TREADLE_HD T Smaller(T a, T b) {
  return a < b ? a : b;
}
template <class T>
TREADLE_HD T CeilDiv(T a, T b) {
  return (a + b - 1) / b;
}
TREADLE_HD int64_t RoundUp(int64_t value, int64_t multiple) {
  return CeilDiv(value, multiple) * multiple;
}

template <class To, class From>
TREADLE_HD To BitsAs(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

/// What to subtract before exponentiating values whose maximum is `max`, so that a row of log
/// zeros gives zeros and not NaN.
template <class Real>
TREADLE_HD Real ShiftFor(Real max) {
  return max == static_cast<Real>(kLogZero) ? Real{0} : max;
}

/// The CPU overloads these two, Larger(), Smaller() and ShiftFor() for a vector of rows.
template <class Real>
TREADLE_HD Real Exp(Real value) {
  return std::exp(value);
}
template <class Real>
TREADLE_HD Real Log(Real value) {
  return std::log(value);
}

/// ln(exp a + exp b). The correction, which is at most ln 2, is computed in `Fine`: with double
/// arguments and a float correction, the error does not grow with the arguments' size.
template <class Real, class Fine = Real>
TREADLE_HD Real LogAdd(Real a, Real b) {
  const Real max = Larger(a, b);
  const Real min = Smaller(b, a);  // A NaN lands in one of the two, and so in the result.
  return max + Log(Fine{1} + Exp(static_cast<Fine>(min - ShiftFor(max))));
}

TREADLE_HD float Widen(float value) { return value; }
TREADLE_HD double Widen(double value) { return value; }
TREADLE_HD float Widen(BFloat16 value) { return BitsAs<float>(uint32_t{value.bits} << 16); }
TREADLE_HD float Widen(Float16 value) {
#ifdef __CUDA_ARCH__
  return __half2float(__ushort_as_half(value.bits));
#else
  const uint32_t sign = uint32_t{value.bits} >> 15 << 31;
  const uint32_t rest = (value.bits & 0x7FFFU) << 13;
  if (rest >= 0x0F800000U) return BitsAs<float>(sign | rest | 0x7F800000U);
  return BitsAs<float>(sign | rest) * 0x1p112F;  // Moves the exponent's bias; subnormals too.
#endif
}

/// Rounds to the nearest T, ties to even.
template <class T, class Real>
TREADLE_HD T Narrow(Real wide) {
  if constexpr (std::is_floating_point_v<T>) {
    return static_cast<T>(wide);
  } else {
    const auto value = static_cast<float>(wide);
#ifdef __CUDA_ARCH__
    if constexpr (std::is_same_v<T, Float16>)
      return {__half_as_ushort(__float2half_rn(value))};
    else
      return {__bfloat16_as_ushort(__float2bfloat16_rn(value))};
#else
    const auto bits = BitsAs<uint32_t>(value);
    if (std::isnan(value)) return {0x7FFF};
    if constexpr (std::is_same_v<T, BFloat16>) {
      return {static_cast<uint16_t>((bits + 0x7FFFU + (bits >> 16 & 1U)) >> 16)};
    } else {
      const uint32_t size = bits & 0x7FFFFFFFU;
      uint32_t half = 0x7C00U;  // Infinity, for 2^16 and above.
      if (size < 0x38800000U) {
        // Below 2^-14: adding 0.5 rounds to a multiple of 2^-24, the subnormals' spacing.
        half = BitsAs<uint32_t>(std::fabs(value) + 0.5F) - 0x3F000000U;
      } else if (size < 0x47800000U) {
        half = (size - 0x38000000U + 0xFFFU + (size >> 13 & 1U)) >> 13;
      }
      return {static_cast<uint16_t>(bits >> 31 << 15 | half)};
    }
#endif
  }
}

/// Element `index` of an array whose floating-point type is known only at run time.
template <class Real>
TREADLE_HD Real LoadFloat(const void* data, DType dtype, int64_t index) {
  if (dtype == DType::kFloat32) return static_cast<const float*>(data)[index];
  if (dtype == DType::kFloat64) return static_cast<Real>(static_cast<const double*>(data)[index]);
  if (dtype == DType::kFloat16) return Widen(static_cast<const Float16*>(data)[index]);
  return Widen(static_cast<const BFloat16*>(data)[index]);
}

template <class Real>
TREADLE_HD void StoreFloat(void* data, DType dtype, int64_t index, Real value) {
  if (dtype == DType::kFloat32) static_cast<float*>(data)[index] = Narrow<float>(value);
  if (dtype == DType::kFloat64) static_cast<double*>(data)[index] = value;
  if (dtype == DType::kFloat16) static_cast<Float16*>(data)[index] = Narrow<Float16>(value);
  if (dtype == DType::kBFloat16) static_cast<BFloat16*>(data)[index] = Narrow<BFloat16>(value);
}

}  // namespace treadle
