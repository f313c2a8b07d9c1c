// Each vector lane takes a frame, so the transform is the scalar algorithm with no shuffles. The
// FFT libraries that distributions ship under a permissive licence take one frame at a time, and
// are several times slower.
#include "treadle/cpu/log_mels.h"

#include <bit>

#include "treadle/backend/tensor.h"
#include "treadle/cpu/nn_tiles.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "treadle/cpu/log_mels.cc"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include "treadle/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<float> kFloats;
constexpr int64_t kLanes = hn::MaxLanes(kFloats);
using Floats = hn::Vec<decltype(kFloats)>;

struct Complex {
  Floats real;
  Floats imag;
};

// Point `index` is two rows of lanes: its real parts, then its imaginary ones.
HWY_INLINE Complex Load(const float* points, int64_t index) {
  const float* at = points + 2 * index * kLanes;
  return {hn::LoadU(kFloats, at), hn::LoadU(kFloats, at + kLanes)};
}
HWY_INLINE void Store(Complex value, float* points, int64_t index) {
  hn::StoreU(value.real, kFloats, points + 2 * index * kLanes);
  hn::StoreU(value.imag, kFloats, points + (2 * index + 1) * kLanes);
}
HWY_INLINE Complex Sum(Complex a, Complex b) {
  return {hn::Add(a.real, b.real), hn::Add(a.imag, b.imag)};
}
HWY_INLINE Complex Difference(Complex a, Complex b) {
  return {hn::Sub(a.real, b.real), hn::Sub(a.imag, b.imag)};
}
HWY_INLINE Complex Turned(Complex a, std::complex<float> root) {
  const Floats cosine = hn::Set(kFloats, root.real());
  const Floats sine = hn::Set(kFloats, root.imag());
  return {hn::NegMulAdd(a.imag, sine, hn::Mul(a.real, cosine)),
          hn::MulAdd(a.real, sine, hn::Mul(a.imag, cosine))};
}

// The power spectra of n real samples, by a transform of n / 2 complex points: even samples are the
// real parts, and odd ones the imaginary.
class Transform {
 public:
  explicit Transform(std::span<const std::complex<float>> roots)
      : roots_(roots.data()),
        points_(static_cast<int>(roots.size() / 2)),
        halvings_(std::countr_zero(static_cast<unsigned>(points_))),
        odd_(points_ >> halvings_) {
    for (int half = points_ / 2; half >= odd_; half /= 2) {  // Bit-reversed order.
      for (size_t at = 0, count = blocks_.size(); at < count; ++at) {
        blocks_.push_back(blocks_[at] + half);
      }
    }
  }

  // `samples` is [n, lanes], and is used up. `power` is [n / 2 + 1, lanes].
  void Power(float* samples, float* power) const {
    Halve(samples);
    for (int bin = 0; 2 * bin <= points_; ++bin) {
      const Complex a = Bin(samples, bin);
      const Complex b = Bin(samples, bin == 0 ? 0 : points_ - bin);
      const Complex even = {hn::Add(a.real, b.real), hn::Sub(a.imag, b.imag)};
      const Complex odd = Turned({hn::Add(a.imag, b.imag), hn::Sub(b.real, a.real)}, roots_[bin]);
      StorePower(Sum(even, odd), power + bin * kLanes);
      StorePower(Difference(even, odd), power + (points_ - bin) * kLanes);
    }
  }

 private:
  static void StorePower(Complex twice, float* to) {
    const Floats square = hn::MulAdd(twice.real, twice.real, hn::Mul(twice.imag, twice.imag));
    hn::StoreU(hn::Mul(square, hn::Set(kFloats, 0.25F)), kFloats, to);
  }

  // Decimation in frequency, until the blocks have an odd size.
  void Halve(float* values) const {
    const int points = points_;
    const std::complex<float>* const roots = roots_;
    for (int half = points / 2, step = 2; half >= odd_; half /= 2, step *= 2) {
      for (int offset = 0; offset < half; ++offset) {
        const std::complex<float> root = roots[int64_t{offset} * step];
        for (int at = offset; at < points; at += 2 * half) {
          const Complex a = Load(values, at);
          const Complex b = Load(values, at + half);
          Store(Sum(a, b), values, at);
          Store(Turned(Difference(a, b), root), values, at + half);
        }
      }
    }
  }

  // What is left is a plain sum over a block, which for a power of two is one point.
  HWY_INLINE Complex Bin(const float* values, int bin) const {
    const int block = blocks_[bin & ((1 << halvings_) - 1)];
    Complex sum = Load(values, block);
    for (int at = 1; at < odd_; ++at) {
      const int turns = (at * (bin >> halvings_) % odd_) << (halvings_ + 1);
      sum = Sum(sum, Turned(Load(values, block + at), roots_[turns]));
    }
    return sum;
  }

  const std::complex<float>* roots_;
  int points_;
  int halvings_;
  int odd_;
  std::vector<int> blocks_ = {0};
};

// `count` pre-emphasised samples from `start` on. The signal lies among zeros.
void Emphasize(std::span<const float> samples, int64_t start, int64_t count, float factor,
               float* HWY_RESTRICT out) {
  std::fill_n(out, count, 0.0F);
  if (start <= 0) out[-start] = samples[0];
  const int64_t end = std::min(count, std::ssize(samples) - start);
  for (int64_t at = std::max<int64_t>(0, 1 - start); at < end; ++at) {
    out[at] = samples[start + at] - factor * samples[start + at - 1];
  }
}

void LogMelsFor(const MelPlan& plan, std::span<const float> samples, int64_t begin, int64_t end,
                float* features) {
  const Transform transform(plan.roots);
  const int64_t size = std::ssize(plan.roots);
  const int64_t window = std::ssize(plan.window);
  const int64_t bands = std::ssize(plan.bands);
  std::vector<float> signal((kLanes - 1) * plan.hop + window);
  const Tensor scratch = HostTensor({size + size / 2 + 1 + bands, kLanes}, DType::kFloat32);
  const RowsOf<float> frames = {scratch.as<float>(), kLanes};
  const RowsOf<float> power = frames.From(size);
  const RowsOf<float> logs = power.From(size / 2 + 1);
  for (int64_t first = begin; first < end; first += kLanes) {
    Emphasize(samples, first * plan.hop - (window + 1) / 2, std::ssize(signal), plan.preemphasis,
              signal.data());
    // A frame goes at the start of the transform's input and not in the middle, which changes only
    // phases.
    Transpose({signal.data(), plan.hop}, kLanes, window, frames);
    for (int64_t row = 0; const float weight : plan.window) {
      float* const lanes = frames[row++];
      hn::StoreU(hn::Mul(hn::LoadU(kFloats, lanes), hn::Set(kFloats, weight)), kFloats, lanes);
    }
    std::fill(frames[window], frames[size], 0.0F);
    transform.Power(frames.data, power.data);
    for (int64_t row = 0; const MelBand& band : plan.bands) {
      Floats sum = hn::Set(kFloats, plan.log_guard);
      for (int bin = band.first_bin; const float weight : band.weights) {
        sum = hn::MulAdd(hn::Set(kFloats, weight), hn::LoadU(kFloats, power[bin++]), sum);
      }
      hn::StoreU(LogOf(kFloats, sum), kFloats, logs[row++]);
    }
    Transpose(logs, bands, std::min(kLanes, end - first), {features + first * bands, bands});
  }
}

}  // namespace
}  // namespace treadle::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle {

HWY_EXPORT(LogMelsFor);

void LogMels(const MelPlan& plan, std::span<const float> samples, int64_t begin, int64_t end,
             float* features) {
  HWY_DYNAMIC_DISPATCH(LogMelsFor)(plan, samples, begin, end, features);
}

}  // namespace treadle
#endif
