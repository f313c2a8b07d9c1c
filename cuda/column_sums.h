// Sums down the columns of a tall matrix, in an order that depends on its shape alone.
#pragma once

#include "cuda/stream.h"

namespace treadle::cuda {

/// Adds each row of `matrix` [M, N], whose last stride is 1, to `sums` [N]. Those are float32, or
/// float64 if the matrix is. `weights` is null, or [M] of the matrix's dtype: the rows' factors.
void AddColumnSums(const Stream& stream, const TensorView& matrix, const void* weights, void* sums);

/// Likewise for `matrix` times the normalised `x`, element by element. Both are row-major, and
/// float32 or bfloat16. `moments` [M, 2] has each row's mean and inverse deviation.
void AddNormalizedSums(const Stream& stream, const TensorView& matrix, const TensorView& x,
                       const float* moments, float* sums);

}  // namespace treadle::cuda
