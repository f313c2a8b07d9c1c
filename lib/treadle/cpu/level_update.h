// The sweep's vector arithmetic: all the cells of one level at once.
#pragma once

#include <span>

#include "treadle/base/dtype.h"
#include "treadle/schema/extent.h"

namespace treadle {

/// The functions below may write this many elements past a level's end, and read twice as many.
inline constexpr int kLevelPadding = 8;

/// The arcs of one step into, or out of, a level. Both arrays are indexed by the position on the
/// level that is being computed, and must be readable over all of it; only `positions` count.
struct LevelArcs {
  const double* values;  ///< At the arcs' other ends.
  void* weights;         ///< Of the records' dtype.
  Span positions;
};

/// out[u] = the semiring's sum over `arcs` of values[u] + weights[u], for u in `positions`.
void UpdateLevel(DType real, bool tropical, std::span<const LevelArcs> arcs, Span positions,
                 double* out);

/// Replaces weights[u] by exp(alpha[u] + weights[u] + values[u] - total), for u in `positions`. The
/// weights must start a level, so that the padding is the level's own.
void WeightsToOccupancies(DType real, const LevelArcs& arcs, Span positions, const double* alpha,
                          double total);

}  // namespace treadle
