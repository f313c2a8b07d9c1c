// Chosen elements of log_softmax(logits), with their gradient, for lattices that the caller builds
// and scores. No tensor of the logits' size is made but the gradient.
#pragma once

#include <span>
#include <vector>

#include "treadle/loss/loss.h"

namespace treadle {

class Job;
struct Sums;

class TREADLE_API LogProbabilities {
 public:
  /// `offsets` count the elements of row-major logits of this shape, [B, T, U + 1, V] or [B, T, V],
  /// as LogitOffsets() gives them. A negative one reads nothing, and scores 0.
  LogProbabilities(const Shape& logits, std::span<const int64_t> offsets);

  /// `losses` is the shape of the scores, and `score_dtype` their dtype as well as that of `saved`.
  LossShapes Shapes(Backend& backend, const TensorView& logits) const;

  /// The logits may have any strides. Rows that are not read may hold NaN.
  void Forward(Backend& backend, const TensorView& logits, const TensorView& scores,
               const TensorView& saved) const;

  /// `upstream` is the gradient that reaches each score, of either sign. No row is skipped. `saved`
  /// also serves as scratch, and is good for any number of calls, one at a time.
  void Backward(Backend& backend, const TensorView& logits, const TensorView& saved,
                const TensorView& upstream, const TensorView& gradient) const;

 private:
  struct Read {
    int32_t b = -1;  ///< -1: nothing.
    int32_t frame = 0;
    int32_t arc = 0;  ///< In the utterance's schema.
  };

  Logits ModelOf(const TensorView& logits) const;
  Transcripts transcripts() const;
  Sums Places(const Job& job) const;

  Loss loss_{{.blank = 0}};
  Shape shape_;
  std::vector<Read> reads_;
  std::vector<int32_t> frames_;
  /// An arc for each token that is read at a position. They lay out the records, and are not swept.
  std::vector<Graph> schemas_;
};

}  // namespace treadle
