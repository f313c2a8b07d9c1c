// Vector arithmetic that the CPU kernels share. Highway includes this once per instruction set.
#if defined(TREADLE_CPU_SIMD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_CPU_SIMD_INL_H_
#undef TREADLE_CPU_SIMD_INL_H_
#else
#define TREADLE_CPU_SIMD_INL_H_
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <algorithm>

#include "treadle/kernels/math.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// The most lanes of any vector. Buffers are padded by this much so that loops need no tail.
inline constexpr int kMaxLanes = HWY_MAX_BYTES / sizeof(float);

/// Whether the processor converts float16 itself. Highway's stand-in does not round to nearest.
inline constexpr bool kConvertsHalves =
    HWY_TARGET <= HWY_AVX2 || (HWY_ARCH_ARM_A64 && HWY_TARGET <= HWY_NEON);

template <class D>
HWY_INLINE int LanesOf(D d) {
  return static_cast<int>(hn::Lanes(d));
}

template <class D, class Number>
HWY_INLINE hn::Vec<D> Splat(D d, Number value) {
  return hn::Set(d, static_cast<hn::TFromD<D>>(value));
}

/// Calls `body(d, index)` for vectors that cover [begin, end): whole ones, and then single lanes.
template <class Real, class Body>
HWY_INLINE void ForEachVector(int begin, int end, const Body& body) {
  const hn::ScalableTag<Real> d;
  for (; begin + LanesOf(d) <= end; begin += LanesOf(d)) body(d, begin);
  for (; begin < end; ++begin) body(hn::CappedTag<Real, 1>(), begin);
}

/// ShiftFor() each lane.
template <class D>
HWY_INLINE hn::Vec<D> ShiftOf(D d, hn::Vec<D> max) {
  return hn::IfThenZeroElse(hn::Eq(max, Splat(d, kLogZero)), max);
}

/// e^x. In float its relative error is about 2e-7 + 1e-8 |x|, and above x = 88 it means nothing.
/// -inf gives 0 and NaN gives NaN.
template <class D>
HWY_INLINE hn::Vec<D> ExpOf(D d, hn::Vec<D> x) {
  if constexpr (std::is_same_v<hn::TFromD<D>, double>) {
    return hn::IfThenElse(hn::IsNaN(x), x, hn::Exp(d, x));
  } else {
    // e^x = 2^(n + r). Adding 1.5 * 2^23 + 127 rounds n and leaves 2^n's exponent in the low bits.
    const auto magic = Splat(d, 12583039.0F);
    const auto log2_e = Splat(d, 1.44269504F);
    const auto biased = hn::MulAdd(x, log2_e, magic);
    const auto r = hn::MulSub(x, log2_e, hn::Sub(biased, magic));
    auto series = Splat(d, 0.00132647273F);  // The minimax fit of 2^r for |r| <= 1/2.
    for (const float term : {0.00967151299F, 0.0555073358F, 0.240222424F, 0.693147004F, 1.0F}) {
      series = hn::MulAdd(series, r, Splat(d, term));
    }
    const auto power = hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<D>(), biased));
    return hn::IfThenZeroElse(hn::Lt(x, Splat(d, -87)), hn::Mul(series, hn::BitCast(d, power)));
  }
}

/// ln x for positive x. 0 gives a finite number, and NaN gives NaN.
template <class D>
HWY_INLINE hn::Vec<D> LogOf(D d, hn::Vec<D> x) {
  return hn::MulAdd(x, hn::Zero(d), hn::Log(d, x));
}

/// ln(1 + x) for x from 0 to 1, or NaN.
template <class D>
HWY_INLINE hn::Vec<D> LogOfOnePlus(D d, hn::Vec<D> x) {
  if constexpr (std::is_same_v<hn::TFromD<D>, double>) {
    return LogOf(d, hn::Add(Splat(d, 1), x));
  } else {
    auto series = Splat(d, 0.0053647249F);  // The minimax fit, within 3.3e-8 of the result.
    for (const float term : {-0.0300653987F, 0.0792039037F, -0.137537494F, 0.191536307F,
                             -0.248571575F, 0.33321321F, -0.499996483F, 1.0F}) {
      series = hn::MulAdd(series, x, Splat(d, term));
    }
    return hn::Mul(series, x);
  }
}

/// 1 / (1 + e^-x)
template <class D>
HWY_INLINE hn::Vec<D> SigmoidOf(D d, hn::Vec<D> x) {
  const auto one = Splat(d, 1);
  const auto small = ExpOf(d, hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, hn::Zero(d)), small, one), hn::Add(one, small));
}

template <class D>
HWY_INLINE hn::Vec<D> TanhOf(D d, hn::Vec<D> x) {
  const auto one = Splat(d, 1);
  const auto small = ExpOf(d, hn::Mul(Splat(d, -2), hn::Abs(x)));
  return hn::CopySignToAbs(hn::Div(hn::Sub(one, small), hn::Add(one, small)), x);
}

/// A vector of the elements from `index` on, of an array of any floating-point dtype. Only a vector
/// of doubles may read float64.
template <class D>
HWY_INLINE hn::Vec<D> LoadFloats(D d, const void* data, DType dtype, int64_t index) {
  using Real = hn::TFromD<D>;
  if (HWY_LIKELY(dtype == DTypeOf<Real>()))
    return hn::LoadU(d, static_cast<const Real*>(data) + index);
  if constexpr (std::is_same_v<Real, double>) {
    return hn::PromoteTo(d, LoadFloats(hn::Rebind<float, D>(), data, dtype, index));
  } else {
    const uint16_t* bits = static_cast<const uint16_t*>(data) + index;
    if (dtype == DType::kBFloat16) {
      const auto wide =
          hn::PromoteTo(hn::RebindToSigned<D>(), hn::LoadU(hn::Rebind<uint16_t, D>(), bits));
      return hn::BitCast(d, hn::ShiftLeft<16>(wide));
    }
    if constexpr (kConvertsHalves) {
      const auto* halves = reinterpret_cast<const hwy::float16_t*>(bits);
      return hn::PromoteTo(d, hn::LoadU(hn::Rebind<hwy::float16_t, D>(), halves));
    } else {
      float values[kMaxLanes];
      for (int i = 0; i < LanesOf(d); ++i) values[i] = Widen(Float16{bits[i]});
      return hn::LoadU(d, values);
    }
  }
}

/// The reverse, which rounds as Narrow() does.
template <class D>
HWY_INLINE void StoreFloats(hn::Vec<D> value, D d, void* data, DType dtype, int64_t index) {
  using Real = hn::TFromD<D>;
  if (HWY_LIKELY(dtype == DTypeOf<Real>()))
    return hn::StoreU(value, d, static_cast<Real*>(data) + index);
  if constexpr (std::is_same_v<Real, double>) {
    const hn::Rebind<float, D> floats;
    StoreFloats(hn::DemoteTo(floats, value), floats, data, dtype, index);
  } else {
    uint16_t* bits = static_cast<uint16_t*>(data) + index;
    if (dtype == DType::kBFloat16) {
      const hn::RebindToUnsigned<D> words;
      const hn::Rebind<uint16_t, D> halves;
      const auto nan = hn::BitCast(d, Splat(words, 0x7FFF0000));
      const auto exact = hn::BitCast(words, hn::IfThenElse(hn::IsNaN(value), nan, value));
      const auto odd = hn::And(hn::ShiftRight<16>(exact), Splat(words, 1));
      const auto rounded = hn::ShiftRight<16>(hn::Add(hn::Add(exact, Splat(words, 0x7FFF)), odd));
      hn::StoreU(hn::DemoteTo(halves, hn::BitCast(hn::RebindToSigned<D>(), rounded)), halves, bits);
    } else if constexpr (kConvertsHalves) {
      const hn::Rebind<hwy::float16_t, D> halves;
      hn::StoreU(hn::DemoteTo(halves, value), halves, reinterpret_cast<hwy::float16_t*>(bits));
    } else {
      float values[kMaxLanes];
      hn::StoreU(value, d, values);
      for (int i = 0; i < LanesOf(d); ++i) bits[i] = Narrow<Float16>(values[i]).bits;
    }
  }
}

/// Converts `count` elements, `stride` apart from `offset` on, to `Real`.
template <class Real>
HWY_INLINE void LoadRow(const void* data, DType dtype, int64_t offset, int64_t stride, int count,
                        Real* out) {
  const hn::ScalableTag<Real> d;
  int i = 0;
  for (; stride == 1 && i + LanesOf(d) <= count; i += LanesOf(d)) {
    hn::StoreU(LoadFloats(d, data, dtype, offset + i), d, out + i);
  }
  for (; i < count; ++i) out[i] = LoadFloat<Real>(data, dtype, offset + i * stride);
}

/// Rounds `count` elements to T.
template <class Real, class T>
HWY_INLINE void StoreRow(const Real* in, int count, T* out) {
  ForEachVector<Real>(0, count, [&](auto d, int i) HWY_ATTR {
    StoreFloats(hn::LoadU(d, in + i), d, out, DTypeOf<T>(), i);
  });
}

}  // namespace treadle::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
