// Checking a graph, and putting its states and arcs in order.
#pragma once

#include <algorithm>
#include <span>
#include <string_view>

#include "treadle/base/export.h"
#include "treadle/schema/graph.h"

namespace treadle {

/// The most states that a user's list of arcs may imply. Each state costs memory, so their numbers
/// must keep some proportion to the list.
inline int64_t MaxStatesFor(int64_t arcs) {
  return std::min(kMaxArcs - 1, (int64_t{1} << 22) + 16 * arcs);
}

/// Throws InvalidArgument, naming `name` and the arc, unless every arc joins states that exist, the
/// terminal arcs are those that enter the final state, none leaves it, and no weight is +inf.
/// A graph may have no states at all: it accepts nothing.
TREADLE_API void Validate(const Graph& graph, std::string_view name = "the graph");

/// The indices of the arcs of one cycle, in order; empty if the graph is acyclic.
TREADLE_API std::vector<int32_t> FindCycle(const Graph& graph);

/// A graph's states and arcs in an order in which one pass can score it.
struct GraphOrder {
  /// Each state's new number. The start and the final state keep theirs, and every arc in `arcs`
  /// leads to a higher one.
  std::vector<int32_t> numbers;
  /// Arc indices, by the new number of their source. Arcs that enter the start are left out: in an
  /// acyclic graph they lie on no path.
  std::vector<int32_t> arcs;
};

/// Throws InvalidArgument, naming `name` and the states, if there is a cycle. A graph that is
/// already in order keeps it.
TREADLE_API GraphOrder TopologicalOrder(const Graph& graph, std::string_view name = "the graph");

/// The graph in TopologicalOrder().
TREADLE_API Graph TopSort(const Graph& graph);

inline int64_t CountArcs(std::span<const Graph> graphs) {
  int64_t arcs = 0;
  for (const Graph& graph : graphs) arcs += std::ssize(graph.arcs);
  return arcs;
}

}  // namespace treadle
