// The joint's hidden layer and its gradient.
#include "treadle/base/parallel.h"
#include "treadle/cpu/cpu_joint.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "treadle/cpu/hidden.cc"
#include <hwy/foreach_target.h>

#include "treadle/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::HWY_NAMESPACE {
namespace {

// Rows are worked through in pieces of this many units, which stay in the first-level cache.
constexpr int kPiece = 1024;

// A piece of one cell's hidden row.
template <class Real, class T>
struct Piece {
  const T* encoder;
  const T* predictor;
  Activation activation;
  const Real* dropout;  // Null, or each unit's factor.

  // `factors` has room for the piece, whose units are then counted from its first.
  HWY_INLINE Piece(const HiddenInputs& inputs, Cell cell, Span units, Real* HWY_RESTRICT factors)
      : encoder(static_cast<const T*>(inputs.encoder) + inputs.EncoderAt(cell) + units.begin),
        predictor(static_cast<const T*>(inputs.predictor) + inputs.PredictorAt(cell) + units.begin),
        activation(inputs.activation),
        dropout(inputs.dropout.active() ? factors : nullptr) {
    if (dropout == nullptr) return;
    const Dropout rule = inputs.dropout;
    const uint64_t seed = inputs.SeedOf(cell);
    for (int i = 0; i < units.size(); ++i) factors[i] = rule.Factor<Real>(seed, units.begin + i);
  }

  template <class D>
  HWY_INLINE hn::Vec<D> Activated(D d, int unit) const {
    const auto sum = hn::Add(LoadFloats(d, encoder, DTypeOf<T>(), unit),
                             LoadFloats(d, predictor, DTypeOf<T>(), unit));
    if (activation == Activation::kRelu)
      return hn::IfThenZeroElse(hn::Lt(sum, hn::Zero(d)), sum);  // A NaN stays.
    return activation == Activation::kTanh ? TanhOf(d, sum) : SigmoidOf(d, sum);
  }

  template <class D>
  HWY_INLINE hn::Vec<D> Slope(D d, int unit) const {
    const auto value = Activated(d, unit);
    const auto one = Splat(d, 1);
    if (activation == Activation::kRelu) return hn::IfThenElseZero(hn::Gt(value, hn::Zero(d)), one);
    return activation == Activation::kTanh ? hn::NegMulAdd(value, value, one)
                                           : hn::Mul(value, hn::Sub(one, value));
  }

  template <class D>
  HWY_INLINE hn::Vec<D> Dropped(D d, int unit, hn::Vec<D> value) const {
    return dropout != nullptr ? hn::Mul(value, hn::LoadU(d, dropout + unit)) : value;
  }
};

// Calls `visit(row, cell)` for those of `rows` that are not padding, and returns where they end.
template <class Visitor>
HWY_INLINE int ForEachListed(const HiddenInputs& inputs, Span rows, const Visitor& visit) {
  Cell cell{};
  int64_t frame_end = -1;  // The index past the last cell of `cell`'s frame.
  int row = rows.begin;
  for (; row < rows.end && inputs.list[row] >= 0; ++row) {
    if (inputs.list[row] < frame_end) {  // This spares the divisions.
      cell.u += static_cast<int>(inputs.list[row] - inputs.list[row - 1]);
    } else {
      cell = inputs.cells.CellAt(inputs.list[row]);
      frame_end = (int64_t{cell.b} * inputs.cells.frames + cell.t + 1) * inputs.cells.width;
    }
    visit(row, cell);
  }
  return row;
}

template <class Real, class T>
HWY_FLATTEN void HiddenRows(const HiddenInputs& shared, const TensorView& hidden, Span rows) {
  const HiddenInputs inputs = shared;  // A copy cannot alias the results.
  Real factors[kPiece];
  int row = ForEachListed(inputs, rows, [&](int row, Cell cell) HWY_ATTR {
    for (int first = 0; first < inputs.size; first += kPiece) {
      const Span units{first, std::min(inputs.size, first + kPiece)};
      const Piece<Real, T> piece(inputs, cell, units, factors);
      T* out = hidden.as<T>() + row * hidden.strides[0] + first;
      ForEachVector<Real>(0, units.size(), [&](auto d, int unit) HWY_ATTR {
        StoreFloats(piece.Dropped(d, unit, piece.Activated(d, unit)), d, out, DTypeOf<T>(), unit);
      });
    }
  });
  for (; row < rows.end; ++row)
    std::fill_n(hidden.as<T>() + row * hidden.strides[0], inputs.size, T{});
}

// Each unit's sums are added to by one thread, row after row, so they repeat bit for bit.
template <class Real, class T>
HWY_FLATTEN void GradientUnits(const HiddenInputs& shared, const TensorView& gradient, Span units,
                               void* encoder_sums, void* predictor_sums) {
  const HiddenInputs inputs = shared;
  const int64_t pitch = gradient.strides[0];
  Real factors[kPiece];
  ForEachListed(inputs, {0, inputs.count}, [&](int row, Cell cell) HWY_ATTR {
    const Piece<Real, T> piece(inputs, cell, units, factors);
    const Real* in = gradient.as<Real>() + row * pitch + units.begin;
    Real* encoder = static_cast<Real*>(encoder_sums) + inputs.EncoderAt(cell) + units.begin;
    Real* predictor = static_cast<Real*>(predictor_sums) + inputs.PredictorAt(cell) + units.begin;
    ForEachVector<Real>(0, units.size(), [&](auto d, int unit) HWY_ATTR {
      __builtin_prefetch(in + 8 * pitch + unit);
      const auto value =
          piece.Dropped(d, unit, hn::Mul(hn::LoadU(d, in + unit), piece.Slope(d, unit)));
      hn::StoreU(hn::Add(hn::LoadU(d, encoder + unit), value), d, encoder + unit);
      hn::StoreU(hn::Add(hn::LoadU(d, predictor + unit), value), d, predictor + unit);
    });
  });
}

}  // namespace

void HiddenTask(const HiddenInputs& inputs, const TensorView& hidden, Span rows) {
  if (inputs.dtype == DType::kFloat64) return HiddenRows<double, double>(inputs, hidden, rows);
  if (inputs.dtype == DType::kFloat32) return HiddenRows<float, float>(inputs, hidden, rows);
  HiddenRows<float, BFloat16>(inputs, hidden, rows);
}

void HiddenGradientTask(const HiddenInputs& inputs, const TensorView& gradient, Span units,
                        void* encoder_sums, void* predictor_sums) {
  auto* run = GradientUnits<float, BFloat16>;
  if (inputs.dtype == DType::kFloat64) run = GradientUnits<double, double>;
  if (inputs.dtype == DType::kFloat32) run = GradientUnits<float, float>;
  for (int first = units.begin; first < units.end; first += kPiece) {
    run(inputs, gradient, units & Span{first, first + kPiece}, encoder_sums, predictor_sums);
  }
}

}  // namespace treadle::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle {
namespace {

// Shares [0, count) among the threads, in equal multiples of `multiple`.
template <class Body>
void ShareEvenly(int count, int multiple, const Body& body) {
  const int size = CeilDiv(count, multiple * HostThreads()) * multiple;
  ParallelRanges(count, size, [&](int64_t begin, int64_t end) {
    body(Span{static_cast<int>(begin), static_cast<int>(end)});
  });
}

}  // namespace

HWY_EXPORT(HiddenTask);
HWY_EXPORT(HiddenGradientTask);

void CpuJoint::Hidden(const HiddenInputs& inputs, const TensorView& hidden) {
  ShareEvenly(inputs.count, 16, [&](Span rows) {
    HWY_DYNAMIC_DISPATCH(HiddenTask)(inputs, hidden, rows);
  });
}

void CpuJoint::HiddenGradient(const HiddenInputs& inputs, const TensorView& gradient,
                              void* encoder_sums, void* predictor_sums) {
  ShareEvenly(inputs.size, 32, [&](Span units) {
    HWY_DYNAMIC_DISPATCH(HiddenGradientTask)(inputs, gradient, units, encoder_sums, predictor_sums);
  });
}

}  // namespace treadle
#endif
