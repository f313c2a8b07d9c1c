// Kernels that sum along or across rows: layer normalisation, sparse mixing, convolution and column
// sums.
#include "treadle/cpu/cpu_nn.h"
#include "treadle/cpu/nn_tiles.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "treadle/cpu/nn_rows.cc"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include "treadle/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::HWY_NAMESPACE {
namespace {

const hn::ScalableTag<float> kFloats;

// The sum of a[i], or with `kProducts` of a[i] * b[i].
template <bool kProducts>
HWY_INLINE float SumOf(const float* a, const float* b, int64_t count) {
  auto sums = hn::Zero(kFloats);
  int64_t i = 0;
  for (; i + LanesOf(kFloats) <= count; i += LanesOf(kFloats)) {
    const auto values = hn::LoadU(kFloats, a + i);
    sums = kProducts ? hn::MulAdd(values, hn::LoadU(kFloats, b + i), sums) : hn::Add(values, sums);
  }
  float sum = hn::GetLane(hn::SumOfLanes(kFloats, sums));
  for (; i < count; ++i) sum += kProducts ? a[i] * b[i] : a[i];
  return sum;
}

// A row's sums form one long chain of dependent steps. Taking each step for several rows in turn
// lets the chains of narrow rows overlap.
constexpr int64_t kGroup = 8;

void NormalizeRows(const NormArgs& args, const float* HWY_RESTRICT bias, float epsilon,
                   float* HWY_RESTRICT result, int64_t first, int64_t end) {
  const int64_t width = args.x.shape[1];
  const float share = 1 / static_cast<float>(width);
  const RowsOf<const float> x = {args.x.as<float>(), width};
  const RowsOf<float> out = {result, width};
  const RowsOf<float> moments = {args.moments, 2};
  const float* HWY_RESTRICT gain = args.gain;
  for (; first < end; first += kGroup) {
    const int64_t last = std::min(end, first + kGroup);
    for (int64_t r = first; r < last; ++r) moments[r][0] = share * SumOf<false>(x[r], x[r], width);
    for (int64_t r = first; r < last; ++r) {
      const float mean = moments[r][0];
#pragma omp simd
      for (int64_t i = 0; i < width; ++i) out[r][i] = x[r][i] - mean;
    }
    for (int64_t r = first; r < last; ++r) {
      moments[r][1] = 1 / std::sqrt(share * SumOf<true>(out[r], out[r], width) + epsilon);
    }
    for (int64_t r = first; r < last; ++r) {
      const float inverse = moments[r][1];
#pragma omp simd
      for (int64_t i = 0; i < width; ++i) out[r][i] = out[r][i] * inverse * gain[i] + bias[i];
    }
  }
}

// Writes the rows' share of the gain's and the bias's gradient to the two sums.
void NormalizeGradientRows(const NormArgs& args, const NormGradients& gradients, float* gain_sums,
                           float* bias_sums, int64_t first, int64_t end) {
  const int64_t width = args.x.shape[1];
  const float share = 1 / static_cast<float>(width);
  const float* gain = args.gain;
  const bool accumulate = gradients.accumulate;
  std::fill_n(gain_sums, width, 0.0F);
  std::fill_n(bias_sums, width, 0.0F);
  for (int64_t r = first; r < end; ++r) {
    const float* x = args.x.as<float>() + r * width;
    const float* dy = gradients.upstream.as<float>() + r * width;
    float* dx = gradients.x.as<float>() + r * width;
    const float mean = args.moments[2 * r];
    const float inverse = args.moments[2 * r + 1];
    auto products = hn::Zero(kFloats);
    int64_t i = 0;
    for (; i + LanesOf(kFloats) <= width; i += LanesOf(kFloats)) {
      products = hn::MulAdd(hn::Mul(hn::LoadU(kFloats, dy + i), hn::LoadU(kFloats, gain + i)),
                            hn::Sub(hn::LoadU(kFloats, x + i), hn::Set(kFloats, mean)), products);
    }
    float product = hn::GetLane(hn::SumOfLanes(kFloats, products));
    for (; i < width; ++i) product += dy[i] * gain[i] * (x[i] - mean);
    const float product_mean = share * inverse * product;
    const float scaled_mean = share * SumOf<true>(dy, gain, width);
    if (!accumulate) std::fill_n(dx, width, 0.0F);
#pragma omp simd
    for (int64_t j = 0; j < width; ++j) {
      const float normal = (x[j] - mean) * inverse;
      const float upstream = dy[j];
      gain_sums[j] += upstream * normal;
      bias_sums[j] += upstream;
      dx[j] += nn::NormSlope(upstream * gain[j], normal, scaled_mean, product_mean, inverse);
    }
  }
}

void MixSomeRows(const RowMix& mix, const TensorView& x, float* out, bool accumulate, int64_t first,
                 int64_t end) {
  const int64_t width = x.shape[1];
  if (!accumulate) std::fill(out + first * width, out + end * width, 0.0F);
  for (int64_t r = first; r < end; ++r) {
    float* to = out + r * width;
    for (int32_t term = mix.offsets[r]; term < mix.offsets[r + 1]; ++term) {
      const float weight = mix.terms[term].weight;
      const float* from = x.as<float>() + mix.terms[term].row * width;
#pragma omp simd
      for (int64_t i = 0; i < width; ++i) to[i] += weight * from[i];
    }
  }
}

void ConvolveRows(const ConvolutionArgs& args, int64_t first, int64_t end) {
  const int64_t channels = args.out.shape[2];
  const int64_t across = args.weight.shape[1];
  const bool shared = args.x.shape[2] != channels;
  for (int64_t cell = first * args.out.shape[1]; cell < end * args.out.shape[1]; ++cell) {
    const TapRange taps = args.rows[cell / args.out.shape[1]];
    const int64_t bin = cell % args.out.shape[1] * args.stride - across / 2;
    float* HWY_RESTRICT out = args.out.as<float>() + cell * channels;
    std::copy_n(args.bias, channels, out);
    for (int64_t i = taps.first; i < taps.end; ++i) {
      for (int64_t j = std::max<int64_t>(0, -bin); j < std::min(across, args.x.shape[1] - bin);
           ++j) {
        const float* weight = args.weight.as<float>() + (i * across + j) * channels;
        const float* x =
            args.x.as<float>() + ((taps.row + i) * args.x.shape[1] + bin + j) * args.x.shape[2];
        if (shared) {  // NOLINT(bugprone-branch-clone): it does not see into OpenMP loops.
#pragma omp simd
          for (int64_t c = 0; c < channels; ++c) out[c] += weight[c] * x[0];
        } else {
#pragma omp simd
          for (int64_t c = 0; c < channels; ++c) out[c] += weight[c] * x[c];
        }
      }
    }
  }
}

void GateRows(const float* x, float* out, int64_t width, int64_t first, int64_t end) {
  for (int64_t r = first; r < end; ++r) {
    const float* values = x + 2 * r * width;
    ForEachVector<float>(0, static_cast<int>(width), [&](auto d, int i) HWY_ATTR {
      const auto open = SigmoidOf(d, hn::LoadU(d, values + width + i));
      hn::StoreU(hn::Mul(open, hn::LoadU(d, values + i)), d, out + r * width + i);
    });
  }
}

}  // namespace
}  // namespace treadle::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle {
namespace {

HWY_EXPORT(NormalizeRows);
HWY_EXPORT(NormalizeGradientRows);
HWY_EXPORT(MixSomeRows);
HWY_EXPORT(ConvolveRows);
HWY_EXPORT(GateRows);

// A product with a row of ones.
void SumRows(RowsOf<const float> x, int64_t rows, int64_t width, float* sums, bool accumulate) {
  const float one = 1;
  MultiplyTiles({1, width, rows, {&one, 0, 0}, x, {sums}, {accumulate ? sums : nullptr}});
}

}  // namespace

void CpuNn::Normalize(const NormArgs& args, const float* bias, float epsilon,
                      const TensorView& out) {
  RowSpans(args.x.shape[0], args.x.shape[1]).ForEach([&](int64_t, int64_t first, int64_t end) {
    HWY_DYNAMIC_DISPATCH(NormalizeRows)(args, bias, epsilon, out.as<float>(), first, end);
  });
}

void CpuNn::NormalizeGradient(const NormArgs& args, const NormGradients& gradients) {
  const int64_t width = args.x.shape[1];
  const RowSpans spans(args.x.shape[0], width);
  const Tensor scratch = Empty({spans.count() + 1, 2 * width}, DType::kFloat32);
  const RowsOf<float> gains = {scratch.as<float>(), 2 * width};
  const RowsOf<float> biases = gains.From(0, width);
  spans.ForEach([&](int64_t task, int64_t first, int64_t end) {
    HWY_DYNAMIC_DISPATCH(NormalizeGradientRows)
    (args, gradients, gains[task], biases[task], first, end);
  });
  SumRows(gains, spans.count(), width, gradients.gain, true);
  SumRows(biases, spans.count(), width, gradients.bias, true);
}

void CpuNn::MixRows(const RowMix& mix, const TensorView& x, const TensorView& out,
                    bool accumulate) {
  RowSpans(out.shape[0], out.shape[1]).ForEach([&](int64_t, int64_t first, int64_t end) {
    HWY_DYNAMIC_DISPATCH(MixSomeRows)(mix, x, out.as<float>(), accumulate, first, end);
  });
}

void CpuNn::Convolve(const ConvolutionArgs& args) {
  const TensorView& out = args.out;
  RowSpans(out.shape[0], out.strides[0]).ForEach([&](int64_t, int64_t first, int64_t end) {
    HWY_DYNAMIC_DISPATCH(ConvolveRows)(args, first, end);
    const TensorView rows = out.Slice(0, first, end);
    if (args.function != nn::Nonlinearity::kIdentity) Pointwise({args.function}, rows, {}, rows);
  });
}

void CpuNn::Gate(const TensorView& x, const TensorView& out) {
  RowSpans(out.shape[0], out.shape[1]).ForEach([&](int64_t, int64_t first, int64_t end) {
    HWY_DYNAMIC_DISPATCH(GateRows)(x.as<float>(), out.as<float>(), out.shape[1], first, end);
  });
}

void CpuNn::AddColumnSums(const TensorView& x, float* sums) {
  const int64_t width = x.shape[x.rank() - 1];
  const RowsOf<const float> rows = {x.as<float>(), width};
  const RowSpans spans(x.elements() / width, width);
  const Tensor scratch = Empty({spans.count(), width}, DType::kFloat32);
  const RowsOf<float> partial = {scratch.as<float>(), width};
  spans.ForEach([&](int64_t task, int64_t first, int64_t end) {
    SumRows(rows.From(first), end - first, width, partial[task], false);
  });
  SumRows(partial, spans.count(), width, sums, true);
}

}  // namespace treadle
#endif
