// The operations that treat each row alone.
#include <algorithm>
#include <array>

#include "treadle/base/check.h"
#include "treadle/nn/op_support.h"
#include "treadle/nn/ops.h"

namespace treadle::nn {
namespace {

// Where a kernel adds a vector parameter's gradient. A frozen one's goes to scratch.
Tensor SumsFor(const Tape& tape, const Variable& parameter) {
  return parameter.gradient ? tape.Into(parameter.gradient).tensor
                            : tape.Zeros(parameter.value.shape, DType::kFloat32);
}

}  // namespace

Variable Affine(Tape& tape, const Variable& x, const Variable& weight, const Variable& bias) {
  CheckActivation(tape, "Affine", x);
  const int64_t outputs = weight.value.shape[0];
  CheckParameter(tape, "Affine", "the weight", weight, {outputs, x.width()});
  if (bias.defined()) CheckParameter(tape, "Affine", "the bias", bias, {outputs});

  const Tensor& matrix = weight.operand();
  const Tensor input = Convert(tape, x.value, matrix.dtype);
  Shape shape = x.value.shape;
  shape[shape.rank() - 1] = outputs;
  const Tensor out = tape.Empty(shape, x.value.dtype);
  Multiply(tape, AsMatrix(input), matrix.Transposed(), AsMatrix(out),
           {.bias = out.dtype == DType::kFloat32 ? bias.value : bias.operand()});

  const auto backward = [&tape, input, matrix, dx = x.gradient, dw = weight.gradient,
                         db = bias.gradient](const Tensor& upstream) {
    if (db) tape.backend().nn().AddColumnSums(upstream, tape.Into(db).tensor.as<float>());
    const Tensor dy = Convert(tape, upstream, matrix.dtype);
    if (dw) {
      Multiply(tape, AsMatrix(dy).Transposed(), AsMatrix(input), tape.Into(dw).tensor,
               {.accumulate = true});
    }
    if (dx) {
      const Tape::Destination to = tape.Into(dx);
      Multiply(tape, AsMatrix(dy), matrix, AsMatrix(to.tensor), {.accumulate = to.accumulate});
    }
  };
  return tape.Record(out, {x.gradient, weight.gradient, bias.gradient}, backward);
}

Variable Pointwise(Tape& tape, const Variable& x, const PointwiseOptions& options,
                   const Variable& residual) {
  CheckActivation(tape, "Pointwise", x);
  CheckDropout(options.dropout);
  if (residual.defined()) {
    CheckActivation(tape, "Pointwise", residual);
    if (residual.value.shape != x.value.shape || residual.value.dtype != x.value.dtype) {
      Fail("Pointwise: cannot add {} {} to {} {}", NameOf(x.value.dtype), ToString(x.value.shape),
           NameOf(residual.value.dtype), ToString(residual.value.shape));
    }
  }
  const bool drops = tape.training() && options.dropout > 0;
  const PointwiseRule rule = {options.function, options.scale,
                              treadle::Dropout::WithRate(drops ? options.dropout : 0),
                              drops ? tape.NextSeed() : 0};
  const bool linear = options.function == Nonlinearity::kIdentity;
  const bool unchanged = linear && options.scale == 1 && !drops;
  if (unchanged && !residual.defined()) return x;

  const Tensor out = tape.Empty(x.value.shape, x.value.dtype);
  tape.backend().nn().Pointwise(rule, x.value, residual.value, out);

  // ReLU's slope shows in its output, which the next layer keeps anyway.
  const bool by_output =
      options.function == Nonlinearity::kRelu && options.scale > 0 && !residual.defined();
  Tensor at = by_output ? out : x.value;
  if (linear) at = {};
  const auto backward = [&tape, rule, at, unchanged, dx = x.gradient,
                         dr = residual.gradient](const Tensor& upstream) {
    tape.Add(dr, upstream);
    if (!dx) return;
    Tensor term = upstream;
    if (!unchanged) {
      term = tape.Empty(upstream.shape, upstream.dtype);
      tape.backend().nn().PointwiseGradient(rule, at.defined() ? at : upstream, upstream, term);
    }
    tape.Add(dx, term);
  };
  return tape.Record(out, {x.gradient, residual.gradient}, backward);
}

Variable Gate(Tape& tape, const Variable& x) {
  CheckActivation(tape, "Gate", x);
  CheckNoGradient(tape, "Gate");
  Require(x.width() % 2 == 0, "Gate: the input is {} wide; expected an even number", x.width());
  const Tensor out = tape.Empty({x.rows(), x.width() / 2}, x.value.dtype);
  tape.backend().nn().Gate(AsMatrix(x.value), out);
  return {out};
}

Tensor Rank(Tape& tape, const Variable& x, const RankOptions& options, std::span<const int> picks) {
  CheckActivation(tape, "Rank", x);
  CheckAtLeast("Rank: count", options.count, 1);
  const int64_t width = x.width();
  const int64_t most = std::min<int64_t>(width, 1 << 24);  // A float holds any such column.
  Require<OptionError>(
      std::ranges::is_sorted(
          std::array<int64_t, 5>{0, options.gap_begin, options.gap_end, options.end, most}),
      "Rank: gap_begin, gap_end and end are {}, {} and {}; expected them in order, from 0 to {}",
      options.gap_begin, options.gap_end, options.end, most);
  const int64_t picked = std::ssize(picks) / std::max<int64_t>(x.rows(), 1);
  Require(picked * x.rows() == std::ssize(picks) &&
              std::ranges::all_of(picks, [&](int column) { return column >= 0 && column < width; }),
          "Rank: there are {} picks; expected as many for each of {} rows, in [0, {})",
          picks.size(), x.rows(), width);
  Tensor out = tape.Empty({x.rows(), 1 + picked + int64_t{2} * options.count}, DType::kFloat32);
  if (x.rows() > 0) tape.backend().nn().Rank({options, AsMatrix(x.value), picks, out});
  return out;
}

Variable Normalize(Tape& tape, const Variable& x, const Variable& gain, const Variable& bias,
                   double epsilon) {
  CheckActivation(tape, "Normalize", x);
  CheckParameter(tape, "Normalize", "the gain", gain, {x.width()});
  CheckParameter(tape, "Normalize", "the bias", bias, {x.width()});
  Require<OptionError>(epsilon > 0, "Normalize: epsilon is {}; expected more than 0", epsilon);

  const Tensor out = tape.Empty(x.value.shape, x.value.dtype);
  const Tensor moments = tape.Empty({x.rows(), 2}, DType::kFloat32);
  const NormArgs args = {AsMatrix(x.value), gain.value.as<float>(), moments.as<float>()};
  tape.backend().nn().Normalize(args, bias.value.as<float>(), static_cast<float>(epsilon), out);

  const auto backward = [&tape, args, x, gain, bias, kept = moments](const Tensor& upstream) {
    const Tape::Destination to =
        x.gradient ? tape.Into(x.gradient)
                   : Tape::Destination{tape.Empty(upstream.shape, upstream.dtype), false};
    tape.backend().nn().NormalizeGradient(
        args, {upstream, to.tensor, to.accumulate, SumsFor(tape, gain).as<float>(),
               SumsFor(tape, bias).as<float>()});
  };
  return tape.Record(out, {x.gradient, gain.gradient, bias.gradient}, backward);
}

}  // namespace treadle::nn
