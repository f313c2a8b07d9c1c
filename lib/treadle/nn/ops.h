// The differentiable operations. Each reads its arguments as [rows, width].
#pragma once

#include <span>

#include "treadle/backend/nn_options.h"
#include "treadle/nn/tape.h"

namespace treadle::nn {

/// x times the transpose of `weight` [outputs, inputs], plus an optional `bias` [outputs]. Both are
/// parameters.
TREADLE_API Variable Affine(Tape& tape, const Variable& x, const Variable& weight,
                            const Variable& bias = {});

/// residual + scale * dropout(function(x)) in one pass. The residual is optional.
TREADLE_API Variable Pointwise(Tape& tape, const Variable& x, const PointwiseOptions& options,
                               const Variable& residual = {});

inline Variable Add(Tape& tape, const Variable& a, const Variable& b) {
  return Pointwise(tape, a, {}, b);
}
inline Variable Dropout(Tape& tape, const Variable& x, double rate) {
  return Pointwise(tape, x, {.dropout = rate});
}
/// Element by element.
inline Variable SquaredError(Tape& tape, const Variable& prediction, const Variable& target) {
  return Pointwise(tape, Pointwise(tape, target, {.scale = -1}, prediction),
                   {.function = Nonlinearity::kSquare});
}

/// Layer normalisation. `gain` and `bias` are parameters, [width].
TREADLE_API Variable Normalize(Tape& tape, const Variable& x, const Variable& gain,
                               const Variable& bias, double epsilon = 1e-5);

/// The row of zeros, for Gather().
inline constexpr int kNoRow = -1;

/// The given rows of `x`, end to end, viewed as `shape`. Embeddings, the windows of a convolution
/// and padding are all this.
TREADLE_API Variable Gather(Tape& tape, const Variable& x, std::span<const int> rows,
                            const Shape& shape);

/// [B, longest, width], with zeros past each sequence's end.
TREADLE_API Variable Pad(Tape& tape, const Sequences& x);

/// The first `lengths[b]` rows of each `padded[b]`, from [B, T, width].
TREADLE_API Sequences Pack(Tape& tape, const Variable& padded, std::span<const int> lengths);

/// Windows of `size` rows, each laid out as one row, every `stride` rows. The first starts `before`
/// rows ahead of its sequence, which is taken to lie among zeros. A length n becomes
/// ceil(n / stride).
TREADLE_API Sequences Unfold(Tape& tape, const Sequences& x, int size, int stride, int before);

/// [B, width]: the mean of each sequence's own rows, or zeros if it has none.
TREADLE_API Variable MeanPool(Tape& tape, const Sequences& x);

/// Multi-head scaled dot-product attention within each sequence. A row of `qkv` holds every head's
/// query, then every head's key, then every head's value; the result has the heads' outputs side by
/// side. Memory kept for the backward pass is linear in the length.
///
/// If given, `weights` becomes float32 [B, heads, longest, longest], queries by keys.
TREADLE_API Variable Attend(Tape& tape, const Sequences& qkv, const AttentionOptions& options,
                            Tensor* weights = nullptr);

/// What attention knows of how far a key lies from its query. For sequences of up to n rows, with n
/// a multiple of 8, each has 2 n rows: row r is for a key that lies r + 1 - n rows after the query.
struct RelativePositions {
  Variable keys;    ///< [2 n, heads * key_width], added to the key.
  Variable biases;  ///< [2 n, heads], added to the score before it is scaled.
};

/// Attend() with relative positions, and no gradient.
TREADLE_API Variable Attend(Tape& tape, const Sequences& qkv, const RelativePositions& positions,
                            const AttentionOptions& options, Tensor* weights = nullptr);

/// A convolution of each channel by itself over time and bins, then `function`, with no gradient. A
/// row of `x` is [bins, channels], or [bins] that all channels read. `weight` is [taps in time,
/// taps across bins, channels], both odd and centred among zeros. Along either axis, n becomes
/// ceil(n / stride).
TREADLE_API Sequences Convolve(Tape& tape, const Sequences& x, int bins, const Variable& weight,
                               const Variable& bias, int stride, Nonlinearity function);

/// A gated linear unit, with no gradient: each row's first half times the sigmoid of its second.
TREADLE_API Variable Gate(Tape& tape, const Variable& x);

/// What a decoder needs of each row of logits, with no gradient. `picks` is [rows, P]: any columns.
/// A row of the result, which is float32 on the device, has
///
///   the log of the ranked columns' summed exponentials,
///   the P picked values,
///   the `count` largest of the ranked values, of equal ones the first, and then
///   their columns. Once no value above -inf is left, the column is -1.
TREADLE_API Tensor Rank(Tape& tape, const Variable& x, const RankOptions& options,
                        std::span<const int> picks = {});

/// An LSTM from a zero state. `gates` [rows, 4 H] is the inputs' share of the input, forget, cell
/// and output gates, in that order; the parameter `recurrent` is [4 H, H]. Returns [rows, H].
TREADLE_API Variable Recur(Tape& tape, const Sequences& gates, const Variable& recurrent);

/// One step of Recur() for N sequences, with no gradient. It updates `state`, float32 [N, 2 H] on
/// the device with any strides: the hidden vector, then the cell.
TREADLE_API Variable RecurOnce(Tape& tape, const Variable& gates, const Variable& recurrent,
                               const TensorView& state);

}  // namespace treadle::nn
