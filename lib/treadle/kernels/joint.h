// The joint's hidden layer, dropout(activation(encoder[t] + predictor[u])), for a tile of cells.
#pragma once

#include "treadle/base/activation.h"
#include "treadle/kernels/random.h"
#include "treadle/kernels/skipping.h"

namespace treadle {

/// A tile's cells and what their hidden rows are made from.
struct HiddenInputs {
  Cells cells;
  /// [count]: rising Cells::IndexOf(), and then perhaps -1s as padding.
  const int64_t* list = nullptr;
  int count = 0;
  /// The next two start at utterance `first_utterance`. They are row-major, of `dtype`, and
  /// aligned to 16 bytes.
  const void* encoder = nullptr;    ///< [utterances, cells.frames, size]
  const void* predictor = nullptr;  ///< [utterances, predictor_rows, size]
  DType dtype = DType::kFloat32;
  int first_utterance = 0;
  int predictor_rows = 0;
  int size = 0;  ///< H
  Activation activation = Activation::kRelu;
  Dropout dropout;
  const int64_t* seed = nullptr;  ///< Set if the dropout is active.

  /// The cell's rows in the inputs and in their gradients, and those rows' offsets in elements.
  TREADLE_HD int64_t EncoderRow(Cell cell) const {
    return int64_t{cell.b - first_utterance} * cells.frames + cell.t;
  }
  TREADLE_HD int64_t PredictorRow(Cell cell) const {
    return int64_t{cell.b - first_utterance} * predictor_rows + (cells.frame_rows ? 0 : cell.u);
  }
  TREADLE_HD int64_t EncoderAt(Cell cell) const { return EncoderRow(cell) * size; }
  TREADLE_HD int64_t PredictorAt(Cell cell) const { return PredictorRow(cell) * size; }

  /// The row's seed for Dropout::Factor(). It does not depend on padding, tiles or a band.
  TREADLE_HD uint64_t SeedOf(Cell cell) const {
    const uint64_t place = uint64_t{1} * cell.t << 32 | (cells.frame_rows ? 0 : cell.u);
    return DeriveSeed(DeriveSeed(static_cast<uint64_t>(*seed), cell.b), place);
  }
};

/// The power of two to divide the upstream gradients by, so that the largest becomes about 2^8. The
/// tiles' half-precision gradients then neither overflow under loss scaling nor vanish without it.
/// An upstream gradient that is not finite stays so.
TREADLE_HD double CommonScale(double largest) {
  return largest > 0x1p-100 && largest < kInfinity ? std::exp2(std::ceil(std::log2(largest)) - 8)
                                                   : 1;
}

}  // namespace treadle
