#include "treadle/model/batching.h"

#include <algorithm>
#include <numeric>

namespace treadle {

std::vector<std::vector<int>> CutIntoBatches(std::span<const double> lengths,
                                             std::span<const double> keys, double limit) {
  std::vector<int> order(lengths.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int index) { return keys[index]; });
  std::vector<std::vector<int>> batches;
  double filled = 0;
  double longest = 0;
  for (const int index : order) {
    filled += lengths[index];
    longest = std::max(longest, lengths[index]);
    if (batches.empty() || filled > limit ||
        longest * static_cast<double>(batches.back().size() + 1) > 2 * limit) {
      batches.emplace_back();
      filled = longest = lengths[index];
    }
    batches.back().push_back(index);
  }
  return batches;
}

}  // namespace treadle
