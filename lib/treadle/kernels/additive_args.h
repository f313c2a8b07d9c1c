// What the stages of kernels/additive.h work on, and their order.
#pragma once

#include "treadle/kernels/row.h"

namespace treadle {

/// am or lm. Arrays are row-major and of `cells.real`, unless they have strides.
struct AdditiveSide {
  Rows logits;               ///< Row `i` of utterance `b` is at b * batch_stride + i * row_stride.
  int rows = 0;              ///< T, or U + 1.
  int stored_rows = 0;       ///< Of the arrays below. lm's have one more, for the unigram.
  void* softmax = nullptr;   ///< [batch, stored_rows, V], zero in the padding.
  void* norms = nullptr;     ///< [batch, stored_rows]: each row's log-sum.
  void* gradient = nullptr;  ///< Like `softmax`. It holds the matrix product, and then the result.

  TREADLE_HD int64_t IndexOf(int b, int row) const { return int64_t{b} * stored_rows + row; }
  TREADLE_HD int64_t OffsetOf(int b, int row) const {
    return b * logits.batch_stride + row * logits.row_stride;
  }
};

/// In the order in which they run.
enum class AdditiveStage : int32_t {
  kAmSoftmax,
  kLmSoftmax,
  kUnigramSums,
  kUnigram,
  kScores,        ///< Once `pairs` holds the products of the softmaxes.
  kCoefficients,  ///< The backward pass has this and the rest in place of kScores.
  kColumnMasses,
  kUnigramGradient,  ///< Once the sides' `gradient` hold the products with `pairs`.
  kShareUnigramGradient,
  kAmGradient,
  kLmGradient,
};

struct AdditiveArgs {
  Cells cells;  ///< A record's statistic is ln S.
  RowRules rules;
  AdditiveSide am;
  AdditiveSide lm;
  double lm_only_scale = 0;
  double am_only_scale = 0;
  bool batch_unigram = false;
  void* pairs = nullptr;          ///< [batch, T, lm.stored_rows]: S, or each cell's mass over S.
  void* unigram_sums = nullptr;   ///< [batch, V]: each utterance's part of g, or of its gradient.
  void* column_masses = nullptr;  ///< [batch, U + 1, slots]: occupancies summed over the frames.
  const void* scales = nullptr;   ///< [batch]: the upstream gradients. Null is 1.

  /// The unigram's stages take this many tokens as a row.
  static constexpr int kUnigramRow = 256;

  /// How many rows each utterance has in a stage.
  TREADLE_HD int RowsOf(AdditiveStage stage) const {
    using S = AdditiveStage;
    if (stage == S::kLmSoftmax || stage == S::kColumnMasses || stage == S::kLmGradient)
      return lm.rows;
    if (stage == S::kAmSoftmax || stage == S::kScores || stage == S::kCoefficients ||
        stage == S::kAmGradient) {
      return am.rows;
    }
    return CeilDiv(rules.vocabulary.size, kUnigramRow);
  }

  /// Whether a softmax stage reads the row, or else zeroes it.
  TREADLE_HD bool Reads(AdditiveStage stage, int b, int row) const {
    const Utterance& utterance = cells.utterances[b];
    if (stage == AdditiveStage::kAmSoftmax) return row < utterance.frames;
    return batch_unigram || (utterance.frames > 0 && row <= utterance.labels);
  }
};

}  // namespace treadle
