// The operations that move and pool rows. Each is a product with a sparse matrix that the host
// builds, and its gradient the product with the transpose, so sums have a fixed order.
#include <limits>
#include <numeric>
#include <utility>

#include "treadle/base/check.h"
#include "treadle/nn/op_support.h"
#include "treadle/nn/ops.h"

namespace treadle::nn {
namespace {

struct SparseMatrix {
  std::vector<int32_t> offsets = {0};
  std::vector<RowTerm> terms;

  void EndRow() { offsets.push_back(static_cast<int32_t>(terms.size())); }
  int32_t rows() const { return static_cast<int32_t>(offsets.size()) - 1; }

  SparseMatrix Transposed(int64_t columns) const {
    SparseMatrix result = {std::vector<int32_t>(columns + 1), terms};
    for (const RowTerm& term : terms) ++result.offsets[term.row + 1];
    std::partial_sum(result.offsets.begin(), result.offsets.end(), result.offsets.begin());
    std::vector<int32_t> next = result.offsets;
    for (int32_t row = 0; row < rows(); ++row) {
      for (int32_t i = offsets[row]; i < offsets[row + 1]; ++i) {
        result.terms[next[terms[i].row]++] = {row, terms[i].weight};
      }
    }
    return result;
  }
};

SparseMatrix Selection(std::span<const int> rows, int64_t limit) {
  SparseMatrix matrix;
  for (const int row : rows) {
    if (row < kNoRow || row >= limit) Fail("Gather: row {} is not in [0, {})", row, limit);
    if (row != kNoRow) matrix.terms.push_back({row, 1});
    matrix.EndRow();
  }
  return matrix;
}

Variable Mix(Tape& tape, SparseMatrix matrix, const Variable& x, const Shape& shape) {
  const Tensor out = tape.Empty(shape, tape.dtype());
  const Shape mixed = {matrix.rows(), x.width()};
  tape.backend().nn().MixRows({matrix.offsets, matrix.terms}, AsMatrix(x.value),
                              out.Reshaped(mixed), false);
  auto backward = [&tape, matrix = std::move(matrix), mixed, rows = x.rows(),
                   dx = x.gradient](const Tensor& upstream) {
    const SparseMatrix back = matrix.Transposed(rows);
    const Tape::Destination to = tape.Into(dx);
    tape.backend().nn().MixRows({back.offsets, back.terms}, upstream.Reshaped(mixed),
                                AsMatrix(to.tensor), to.accumulate);
  };
  return tape.Record(out, {x.gradient}, std::move(backward));
}

}  // namespace

Variable Gather(Tape& tape, const Variable& x, std::span<const int> rows, const Shape& shape) {
  CheckActivation(tape, "Gather", x);
  Require(rows.size() < std::numeric_limits<int32_t>::max(),
          "Gather: {} rows are asked for; the limit is 2^31", rows.size());
  if (shape.rank() == 0 || shape.elements() != std::ssize(rows) * x.width()) {
    Fail("Gather: {} rows of width {} do not fill the shape {}", rows.size(), x.width(),
         ToString(shape));
  }
  return Mix(tape, Selection(rows, x.rows()), x, shape);
}

void CopyRows(const Tape& tape, const TensorView& from, std::span<const int> rows,
              const TensorView& to) {
  if (to.elements() == 0) return;
  if (!from.defined()) return tape.backend().Zero(to.data, to.bytes());
  const SparseMatrix matrix = Selection(rows, from.shape[0]);
  tape.backend().nn().MixRows({matrix.offsets, matrix.terms}, from, to, false);
}

Variable Pad(Tape& tape, const Sequences& x) {
  CheckSequences(tape, "Pad", x);
  const Packing& packing = x.packing;
  std::vector<int> rows;
  for (int b = 0; b < packing.size(); ++b) {
    for (int t = 0; t < packing.longest(); ++t) {
      rows.push_back(t < packing.length(b) ? packing.begin(b) + t : kNoRow);
    }
  }
  return Gather(tape, x.rows, rows, {packing.size(), packing.longest(), x.rows.width()});
}

Sequences Pack(Tape& tape, const Variable& padded, std::span<const int> lengths) {
  const Packing packing(lengths);
  const Shape& shape = padded.value.shape;
  Require(shape.rank() == 3 && shape[0] == packing.size() && shape[1] >= packing.longest(),
          "Pack: the input has the shape {}; expected [{}, at least {}, width]", ToString(shape),
          packing.size(), packing.longest());
  std::vector<int> rows;
  for (int b = 0; b < packing.size(); ++b) {
    for (int t = 0; t < lengths[b]; ++t) rows.push_back(static_cast<int>(b * shape[1] + t));
  }
  return {Gather(tape, padded, rows, {packing.rows(), shape[2]}), packing};
}

Sequences Unfold(Tape& tape, const Sequences& x, int size, int stride, int before) {
  CheckSequences(tape, "Unfold", x);
  Require<OptionError>(size > 0 && stride > 0 && before >= 0,
                       "Unfold: size, stride and before are {}, {} and {}; expected at least 1, 1 "
                       "and 0",
                       size, stride, before);
  Packing packing;
  std::vector<int> rows;
  for (int b = 0; b < x.packing.size(); ++b) {
    const int64_t length = x.packing.length(b);
    packing.Append(CeilDiv<int64_t>(length, stride));
    for (int64_t start = -before; start < length - before; start += stride) {
      for (int64_t t = start; t < start + size; ++t) {
        rows.push_back(t >= 0 && t < length ? x.packing.begin(b) + static_cast<int>(t) : kNoRow);
      }
    }
  }
  return {Gather(tape, x.rows, rows, {packing.rows(), size * x.rows.width()}), packing};
}

Sequences Convolve(Tape& tape, const Sequences& x, int bins, const Variable& weight,
                   const Variable& bias, int stride, Nonlinearity function) {
  CheckSequences(tape, "Convolve", x);
  CheckNoGradient(tape, "Convolve");
  CheckAtLeast("Convolve: stride", stride, 1);
  const Shape& taps = weight.value.shape;
  const int64_t channels = weight.width();
  CheckParameter(tape, "Convolve", "the weight", weight, {taps[0] | 1, taps[1] | 1, channels});
  CheckParameter(tape, "Convolve", "the bias", bias, {channels});
  Require(x.rows.width() == bins || x.rows.width() == bins * channels,
          "Convolve: the input is {} wide; expected {} bins of 1 or {} channels", x.rows.width(),
          bins, channels);
  const auto size = static_cast<int>(taps[0]);
  Packing packing;
  std::vector<TapRange> rows;
  for (int b = 0; b < x.packing.size(); ++b) {
    const int length = x.packing.length(b);
    packing.Append(CeilDiv(length, stride));
    for (int t = -size / 2; t < length - size / 2; t += stride) {
      rows.push_back({x.packing.begin(b) + t, std::max(0, -t), std::min(size, length - t)});
    }
  }
  const Shape cells = {packing.rows(), CeilDiv(bins, stride), channels};
  const Tensor out = tape.Empty({cells[0], cells[1] * channels}, x.rows.value.dtype);
  tape.backend().nn().Convolve(
      {rows, x.rows.value.Reshaped({x.rows.rows(), bins, x.rows.width() / bins}), weight.value,
       bias.value.as<float>(), stride, function, out.Reshaped(cells)});
  return {{out}, packing};
}

Variable MeanPool(Tape& tape, const Sequences& x) {
  CheckSequences(tape, "MeanPool", x);
  SparseMatrix matrix;
  for (int b = 0; b < x.packing.size(); ++b) {
    const int length = x.packing.length(b);
    for (int t = 0; t < length; ++t) {
      matrix.terms.push_back({x.packing.begin(b) + t, 1 / static_cast<float>(length)});
    }
    matrix.EndRow();
  }
  return Mix(tape, std::move(matrix), x.rows, {x.packing.size(), x.rows.width()});
}

}  // namespace treadle::nn
