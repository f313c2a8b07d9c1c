#include "treadle/fst/compose.h"

#include <algorithm>
#include <memory>
#include <new>
#include <unordered_map>

#include "treadle/base/check.h"
#include "treadle/base/library_path.h"
#include "treadle/fst/plugin.h"
#include "treadle/schema/graph_order.h"

namespace treadle {
namespace {

SchemaView ViewOf(const Graph& schema) {
  return {schema.arcs.data(), static_cast<int32_t>(schema.arcs.size()), schema.states};
}

// Every pair of arcs that match counts, and every epsilon at every state of the other schema.
void CheckSize(const Graph& unit, const Graph& temporal) {
  std::unordered_map<int32_t, int64_t> uses;
  for (const Arc& arc : unit.arcs) ++uses[arc.unit];
  int64_t arcs = uses[kEpsilon] * temporal.states;
  uses[kEpsilon] = unit.states;
  for (const Arc& arc : temporal.arcs) {
    if (const auto found = uses.find(arc.unit); found != uses.end()) arcs += found->second;
  }
  Require(arcs <= kMaxArcs, "the lattice could have {} arcs; the limit is 2^30", arcs);
}

}  // namespace

Graph Compose(const Graph& unit_schema, const Graph& temporal_schema, bool connect,
              std::vector<ArcOrigin>* origins) {
  Validate(unit_schema, "the unit schema");
  Validate(temporal_schema, "the temporal schema");
  const auto placed = [](const Arc& arc) { return arc.position >= 0; };
  Require(std::ranges::any_of(unit_schema.arcs, placed) ||
              std::ranges::none_of(temporal_schema.arcs, placed),
          "only the second schema has positions; the unit schema comes first");
  if (origins != nullptr) origins->clear();
  Graph lattice{.states = 2};
  if (unit_schema.arcs.empty() || temporal_schema.arcs.empty()) return lattice;
  CheckSize(unit_schema, temporal_schema);

  static const FstPlugin* const kPlugin = reinterpret_cast<decltype(&TreadleFstPlugin)>(
      LoadIsolated("libtreadle_fst.so", "TreadleFstPlugin"))();
  const std::unique_ptr<const Product, decltype(FstPlugin::release)> product(
      kPlugin->compose(ViewOf(unit_schema), ViewOf(temporal_schema), connect), kPlugin->release);
  if (product == nullptr) throw std::bad_alloc();

  lattice.states = std::max(product->states, 1) + 1;
  lattice.arcs.reserve(product->arc_count);
  if (origins != nullptr) origins->reserve(product->arc_count);
  const Arc stay;
  for (int64_t index = 0; index < product->arc_count; ++index) {
    const auto [source, destination, unit_arc, temporal_arc] = product->arcs[index];
    const Arc& unit = unit_arc >= 0 ? unit_schema.arcs[unit_arc] : stay;
    const Arc& temporal = temporal_arc >= 0 ? temporal_schema.arcs[temporal_arc] : stay;
    lattice.arcs.push_back({source, unit.unit == kTerminal ? lattice.states - 1 : destination,
                            unit.unit, temporal.frame, unit.position, unit.step,
                            unit.weight + temporal.weight});
    if (origins != nullptr) origins->push_back({unit_arc, temporal_arc});
  }
  return lattice;
}

}  // namespace treadle
