// A lattice reduced to two numbers per cell, and the pictures of that. Not installed.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "treadle/backend/backend.h"
#include "treadle/draw/graph.h"
#include "treadle/loss/alignment.h"

namespace treadle {

struct HeatMap {
  /// Frame t has `width` cells, from the position `begins[t]` on.
  HeatMap(std::string id, std::vector<int32_t> labels, Alignment best, std::vector<int> begins,
          int width);

  int frames() const { return static_cast<int>(begins.size()); }
  int positions() const { return static_cast<int>(labels.size()) + 1; }
  /// The positions that frame t has, and where a cell's values are.
  int Begin(int64_t t) const { return std::max(begins[t], 0); }
  int End(int64_t t) const { return std::min(begins[t] + width, positions()); }
  int64_t Index(int64_t t, int u) const { return t * width + u - begins[t]; }
  /// Counts an arc, or all of one step's, that leaves cell (t, u).
  void Add(int64_t t, int u, float occupancy, bool emitting) {
    visits[Index(t, u)] += occupancy;
    if (emitting) emissions[Index(t, u)] += occupancy;
  }

  std::string id;
  std::vector<int32_t> labels;
  Alignment best;
  std::vector<int> begins;
  int width;
  std::vector<float> visits;     ///< The probability that a path leaves the cell,
  std::vector<float> emissions;  ///< and that it does so by emitting the next label.
};

/// Scores a weighted lattice. Throws InvalidArgument if the graph is not a lattice.
HeatMap HeatMapOf(Backend& backend, std::string id, const Graph& lattice, GraphNotes notes);

/// The sizes, the loss and the best path's cost, in a line.
std::string Summary(const HeatMap& map);

/// Whether the arc passes over frames or a label without explaining them.
inline bool Skips(const AlignedArc& arc) { return arc.advances ? !arc.emits : arc.unit < 0; }

/// A page has all of `maps`, and any other format has the first.
std::string DrawHeatMaps(std::span<const HeatMap> maps, const PictureOptions& options);

std::string HeatMapPage(std::span<const HeatMap> maps, const PictureOptions& options);

}  // namespace treadle
