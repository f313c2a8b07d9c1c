#include <algorithm>
#include <cmath>

#include "treadle/base/check.h"
#include "treadle/nn/op_support.h"
#include "treadle/nn/ops.h"

namespace treadle::nn {
namespace {

Heads CheckedHeads(const AttentionOptions& options, int64_t width) {
  Require<OptionError>(
      std::min({options.heads, options.key_width, options.value_width}) > 0,
      "Attend: heads, key_width and value_width are {}, {} and {}; expected at least 1 of each",
      options.heads, options.key_width, options.value_width);
  const Window& window = options.window;
  Require<OptionError>(window.left >= 0 && window.right >= 0,
                       "Attend: the window is {} to the left and {} to the right; expected at "
                       "least 0 of each",
                       window.left, window.right);
  const int64_t head_width = int64_t{2} * options.key_width + options.value_width;
  Require(width % options.heads == 0 && width / options.heads == head_width,
          "Attend: the input is {} wide; expected {} heads times (2 * {} + {})", width,
          options.heads, options.key_width, options.value_width);
  return {options.heads,
          options.key_width,
          options.value_width,
          std::min(window.left, Window::kUnbounded),
          std::min(window.right, Window::kUnbounded),
          options.scale.value_or(1 / std::sqrt(static_cast<float>(options.key_width)))};
}

void CheckPositions(const Tape& tape, const RelativePositions& positions, const Sequences& qkv,
                    const Heads& heads) {
  CheckNoGradient(tape, "Attend with relative positions");
  const int64_t rows =
      RoundUp(std::max<int64_t>(positions.keys.rows(), int64_t{2} * qkv.packing.longest()), 16);
  for (const auto& [table, width] : {std::pair(&positions.keys, heads.count * heads.key_width),
                                     std::pair(&positions.biases, heads.count)}) {
    CheckActivation(tape, "Attend", *table);
    Require(table->value.shape == Shape{rows, width} && table->value.dtype == qkv.rows.value.dtype,
            "Attend: a table of positions is {} {}; expected {} [{}, {}]",
            NameOf(table->value.dtype), ToString(table->value.shape), NameOf(qkv.rows.value.dtype),
            rows, width);
  }
}

}  // namespace

Variable Attend(Tape& tape, const Sequences& qkv, const AttentionOptions& options,
                Tensor* weights) {
  return Attend(tape, qkv, {}, options, weights);
}

Variable Attend(Tape& tape, const Sequences& qkv, const RelativePositions& positions,
                const AttentionOptions& options, Tensor* weights) {
  CheckSequences(tape, "Attend", qkv);
  const Heads heads = CheckedHeads(options, qkv.rows.width());
  const bool relative = positions.keys.defined();
  if (relative) CheckPositions(tape, positions, qkv, heads);
  const Packing& packing = qkv.packing;
  const Tensor out = tape.Empty({packing.rows(), heads.out_width()}, qkv.rows.value.dtype);
  const Tensor log_sums = tape.Empty({packing.rows(), heads.count}, DType::kFloat32);
  const auto args = [heads, packing, in = qkv.rows.value, out, log_sums, positions,
                     cudnn = options.cudnn && weights == nullptr && !relative] {
    return AttentionArgs{
        heads, packing.offsets(),    AsMatrix(in),          out, log_sums.as<float>(),
        cudnn, positions.keys.value, positions.biases.value};
  };
  if (weights != nullptr) {
    *weights =
        Zeros(tape.backend(), {packing.size(), heads.count, packing.longest(), packing.longest()},
              DType::kFloat32);
  }
  tape.backend().nn().Attend(args(), weights != nullptr ? *weights : Tensor{});

  const auto backward = [&tape, args, dx = qkv.rows.gradient](const Tensor& upstream) {
    const Tensor term = tape.Empty(dx->shape, dx->dtype);
    tape.backend().nn().AttendGradient(args(), upstream, AsMatrix(term));
    tape.Add(dx, term);
  };
  return tape.Record(out, {qkv.rows.gradient}, backward);
}

}  // namespace treadle::nn
