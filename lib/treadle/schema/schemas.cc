#include "treadle/schema/schemas.h"

#include <algorithm>

#include "treadle/schema/symbols.h"
#include "treadle/schema/unrolled.h"

namespace treadle {
namespace {

// It has `count` symbols, in increasing order: `wanted`, or every one if that is null.
Graph TemporalSchemaOver(const Topology& topology, const Symbols& symbols, int frames,
                         int64_t count, const int32_t* wanted) {
  CheckGraphFrames("temporal schema", frames, 1);
  std::vector<PlacedStep> moves;
  int64_t arcs = 1;
  for (int32_t index = 0; index < count; ++index) {
    const int32_t symbol = wanted != nullptr ? wanted[index] : index;
    const int step = symbols.StepOf(symbol);
    if (step < 0) continue;
    moves.push_back({step, symbol});
    arcs += CountArcs(topology.steps[step], topology.steps[step].when, frames);
    CheckGraphSize("temporal schema", arcs, "arcs");
  }
  Graph graph{.states = frames + 2};
  graph.arcs.reserve(arcs);
  std::vector<Span> lengths(topology.steps.size());
  for (int t = 0; t < frames; ++t) {
    std::transform(topology.steps.begin(), topology.steps.end(), lengths.begin(),
                   [&](const Step& step) { return LengthsOf(step, step.when, t, frames); });
    for (const auto [step, symbol] : moves) {
      for (int length = lengths[step].begin; length < lengths[step].end; ++length) {
        graph.arcs.push_back({.source = t, .destination = t + length, .unit = symbol, .frame = t});
      }
    }
  }
  graph.arcs.push_back(Terminal(frames, frames + 1));
  return graph;
}

}  // namespace

Graph UnitSchema(const Topology& topology, const Vocabulary& vocabulary,
                 std::span<const int32_t> labels) {
  const Unrolled unrolled(topology, vocabulary, labels);
  const int count = static_cast<int>(labels.size());
  std::vector<std::pair<int, int>> states = {{0, topology.start}};
  std::vector<int32_t> numbers(unrolled.Index(count + 1, 0));
  for (int u = 0; u <= count; ++u) {
    for (int state = 0; state < std::ssize(topology.states); ++state) {
      if (!unrolled.Reached(u, state) || std::pair(u, state) == states[0]) continue;
      numbers[unrolled.Index(u, state)] = static_cast<int32_t>(states.size());
      states.emplace_back(u, state);
    }
  }
  Graph graph{.states = static_cast<int32_t>(states.size()) + 1};
  for (const auto& [u, state] : states) {
    const int32_t source = numbers[unrolled.Index(u, state)];
    for (const auto [index, symbol] : unrolled.Moves(u, state)) {
      const Step& step = topology.steps[index];
      graph.arcs.push_back({source, numbers[unrolled.Index(u + step.advance, step.to)], symbol, -1,
                            u, index, step.weight});
    }
    if (u == count && topology.states[state].final) {
      graph.arcs.push_back(Terminal(source, graph.states - 1));
    }
  }
  return graph;
}

Graph TemporalSchema(const Topology& topology, const Vocabulary& vocabulary, int frames) {
  Validate(topology);
  const Symbols symbols(topology, vocabulary);
  return TemporalSchemaOver(topology, symbols, frames, symbols.size(), nullptr);
}

Graph TemporalSchema(const Topology& topology, const Vocabulary& vocabulary, int frames,
                     const Graph& unit_schema) {
  Validate(topology);
  std::vector<int32_t> used;
  for (const Arc& arc : unit_schema.arcs) {
    if (arc.unit >= 0) used.push_back(arc.unit);
  }
  std::sort(used.begin(), used.end());
  used.erase(std::unique(used.begin(), used.end()), used.end());
  return TemporalSchemaOver(topology, Symbols(topology, vocabulary), frames, std::ssize(used),
                            used.data());
}

}  // namespace treadle
