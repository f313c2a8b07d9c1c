// Kernels that work element by element: nonlinearities with dropout, the LSTM's cell and AdamW.
// The compiler vectorises the plain loops, once for each instruction set.
#include <array>
#include <numeric>
#include <vector>

#include "treadle/cpu/cpu_nn.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "treadle/cpu/nn_pointwise.cc"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include "treadle/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::HWY_NAMESPACE {
namespace {

using nn::Nonlinearity;
constexpr int kRun = nn::PointwiseRule::kRun;
using Run = std::array<float, kRun>;

void TakeLogistic(Nonlinearity f, const float* x, int count, Run& out) {
  const hn::ScalableTag<float> d;
  for (int i = 0; i < count; ++i) out[i] = nn::Steepness(f) * x[i];
  for (int i = count; i % LanesOf(d) != 0; ++i) out[i] = 0;
  for (int i = 0; i < count; i += LanesOf(d)) {
    hn::StoreU(SigmoidOf(d, hn::LoadU(d, &out[i])), d, &out[i]);
  }
}

template <Nonlinearity kFunction>
void EvaluateAs(bool slope, const float* HWY_RESTRICT x, int count, Run& out) {
  if constexpr (nn::IsSmooth(kFunction)) TakeLogistic(kFunction, x, count, out);
  if (slope) {
    for (int i = 0; i < count; ++i) out[i] = nn::SlopeOf(kFunction, x[i], out[i]);
  } else {
    for (int i = 0; i < count; ++i) out[i] = nn::ValueOf(kFunction, x[i], out[i]);
  }
}

// The function's values or slopes at up to kRun points.
void Evaluate(Nonlinearity f, bool slope, const float* x, int count, Run& out) {
  using enum Nonlinearity;
  static constexpr std::array kCases = {EvaluateAs<kIdentity>, EvaluateAs<kRelu>,
                                        EvaluateAs<kSilu>,     EvaluateAs<kTanh>,
                                        EvaluateAs<kSigmoid>,  EvaluateAs<kSquare>};
  kCases[static_cast<int>(f)](slope, x, count, out);
}

// out = residual + the rule's factor times `values`.
HWY_INLINE void Finish(const nn::PointwiseRule rule, int64_t run, const float* values,
                       const float* residual, int count, float* out) {
  if (rule.dropout.active() && residual != nullptr) {
    for (int i = 0; i < count; ++i) out[i] = residual[i] + rule.Factor(run, i) * values[i];
  } else if (rule.dropout.active()) {
    for (int i = 0; i < count; ++i) out[i] = rule.Factor(run, i) * values[i];
  } else if (residual != nullptr) {
    for (int i = 0; i < count; ++i) out[i] = residual[i] + rule.scale * values[i];
  } else {
    for (int i = 0; i < count; ++i) out[i] = rule.scale * values[i];
  }
}

// Runs [first, end). `other` is the upstream gradient if `slope`, and otherwise the residual.
void PointwiseRuns(const nn::PointwiseRule& rule, bool slope, const TensorView& x,
                   const float* other, float* out, int64_t first, int64_t end) {
  alignas(64) Run buffer;
  const int64_t elements = x.elements();
  for (int64_t run = first; run < end; ++run) {
    const int64_t at = run * kRun;
    const auto count = static_cast<int>(std::min<int64_t>(kRun, elements - at));
    const float* values = slope ? other + at : x.as<float>() + at;
    if (rule.function != Nonlinearity::kIdentity) {
      Evaluate(rule.function, slope, x.as<float>() + at, count, buffer);
      for (int i = 0; slope && i < count; ++i) buffer[i] *= values[i];
      values = buffer.data();
    }
    Finish(rule, run, values, slope || other == nullptr ? nullptr : other + at, count, out + at);
  }
}

HWY_INLINE nn::Gates GatesAt(const std::array<Run, 5>& runs, int i) {
  return {runs[0][i], runs[1][i], runs[2][i], runs[3][i]};
}

// Forward writes `hidden`. Backward, which has the other two, reads it as the hidden gradient.
void LstmRow(const LstmArgs& args, int64_t row, float* hidden, float* HWY_RESTRICT d_cell,
             float* HWY_RESTRICT d_gates) {
  const int64_t width = args.gates.shape[1] / 4;
  alignas(64) std::array<Run, 5> runs;
  const Run& squashed = runs[4];
  for (int64_t column = 0; column < width; column += kRun) {
    const auto count = static_cast<int>(std::min<int64_t>(kRun, width - column));
    const int64_t at = row * width + column;
    const int64_t gate_at = 4 * row * width + column;
    for (int gate = 0; gate < 4; ++gate) {
      Evaluate(gate == 2 ? Nonlinearity::kTanh : Nonlinearity::kSigmoid, false,
               args.gates.as<float>() + gate_at + gate * width, count, runs[gate]);
    }
    const float* previous = args.previous_cell + at;
    float* cell = args.cell + at;
    for (int i = 0; d_gates == nullptr && i < count; ++i) {
      cell[i] = nn::NextCell(GatesAt(runs, i), previous[i]);
    }
    Evaluate(Nonlinearity::kTanh, false, cell, count, runs[4]);
    if (d_gates == nullptr) {
      for (int i = 0; i < count; ++i) hidden[at + i] = GatesAt(runs, i).output * squashed[i];
      continue;
    }
#pragma omp simd
    for (int i = 0; i < count; ++i) {
      const nn::Gates d = nn::GateGradients(GatesAt(runs, i), previous[i], squashed[i],
                                            hidden[at + i], d_cell[at + i]);
      d_gates[gate_at + i] = d.input;
      d_gates[gate_at + width + i] = d.forget;
      d_gates[gate_at + 2 * width + i] = d.update;
      d_gates[gate_at + 3 * width + i] = d.output;
    }
  }
}

double SumOfSquares(const nn::ParameterChunk& chunk) {
  const hn::ScalableTag<float> d;
  auto sums = hn::Zero(d);
  int i = 0;
  for (; i + LanesOf(d) <= chunk.size; i += LanesOf(d)) {
    const auto values = hn::LoadU(d, chunk.gradient + i);
    sums = hn::MulAdd(values, values, sums);
  }
  double sum = hn::GetLane(hn::SumOfLanes(d, sums));
  for (; i < chunk.size; ++i) sum += chunk.gradient[i] * chunk.gradient[i];
  return sum;
}

void UpdateChunk(const nn::AdamRule rule, const nn::ParameterChunk chunk, float norm) {
  if (std::isfinite(norm)) {
    const float clip = rule.ClipFactor(norm);
    for (int i = 0; i < chunk.size; ++i) {
      rule.Update(clip * chunk.gradient[i], chunk.value[i], chunk.mean[i], chunk.square[i]);
    }
    if (chunk.rounded != nullptr) StoreRow(chunk.value, chunk.size, chunk.rounded);
  }
  std::fill_n(chunk.gradient, chunk.size, 0.0F);
}

}  // namespace
}  // namespace treadle::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle {
namespace {

HWY_EXPORT(PointwiseRuns);
HWY_EXPORT(LstmRow);
HWY_EXPORT(SumOfSquares);
HWY_EXPORT(UpdateChunk);

void RunPointwise(const nn::PointwiseRule& rule, bool slope, const TensorView& x,
                  const TensorView& other, const TensorView& out) {
  constexpr int64_t kRun = nn::PointwiseRule::kRun;
  RowSpans(CeilDiv(x.elements(), kRun), kRun).ForEach([&](int64_t, int64_t first, int64_t end) {
    HWY_DYNAMIC_DISPATCH(PointwiseRuns)
    (rule, slope, x, other.as<float>(), out.as<float>(), first, end);
  });
}

void RunLstm(const LstmArgs& args, float* hidden, float* d_cell, float* d_gates) {
  const Shape& shape = args.gates.shape;
  RowSpans(shape[0], shape[1]).ForEach([&](int64_t, int64_t first, int64_t end) {
    for (int64_t row = first; row < end; ++row) {
      HWY_DYNAMIC_DISPATCH(LstmRow)(args, row, hidden, d_cell, d_gates);
    }
  });
}

}  // namespace

void CpuNn::Pointwise(const nn::PointwiseRule& rule, const TensorView& x,
                      const TensorView& residual, const TensorView& out) {
  RunPointwise(rule, false, x, residual, out);
}

void CpuNn::PointwiseGradient(const nn::PointwiseRule& rule, const TensorView& x,
                              const TensorView& upstream, const TensorView& out) {
  RunPointwise(rule, true, x, upstream, out);
}

void CpuNn::LstmCell(const LstmArgs& args, const TensorView& hidden) {
  RunLstm(args, hidden.as<float>(), nullptr, nullptr);
}

void CpuNn::LstmCellGradient(const LstmArgs& args, const TensorView& hidden_gradient,
                             float* cell_gradient, const TensorView& gates_gradient) {
  RunLstm(args, hidden_gradient.as<float>(), cell_gradient, gates_gradient.as<float>());
}

void CpuNn::AdamW(const nn::AdamRule& rule, const nn::ParameterChunk* chunks, int count,
                  float* norm) {
  std::vector<double> sums(count);
  ParallelFor(count, [&](int64_t i, int /*thread*/) {
    sums[i] = HWY_DYNAMIC_DISPATCH(SumOfSquares)(chunks[i]);
  });
  *norm = static_cast<float>(std::sqrt(std::accumulate(sums.begin(), sums.end(), 0.0)));
  ParallelFor(count, [&](int64_t i, int /*thread*/) {
    HWY_DYNAMIC_DISPATCH(UpdateChunk)(rule, chunks[i], *norm);
  });
}

}  // namespace treadle
#endif
