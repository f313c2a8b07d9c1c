// Grouping utterances of like length.
#pragma once

#include <span>
#include <vector>

namespace treadle {

/// Indices into `lengths`, in ascending order of `keys`, cut so that a batch's lengths add up to at
/// most `limit`, and to at most twice that once padded to the longest, as lattices are. A longer
/// utterance is a batch by itself.
std::vector<std::vector<int>> CutIntoBatches(std::span<const double> lengths,
                                             std::span<const double> keys, double limit);

}  // namespace treadle
