#include "treadle/draw/scored.h"

#include <algorithm>

#include "treadle/base/check.h"
#include "treadle/draw/cells.h"
#include "treadle/draw/heat_map.h"
#include "treadle/draw/render.h"
#include "treadle/io/segments.h"
#include "treadle/loss/graphs.h"
#include "treadle/schema/schemas.h"

namespace treadle {
namespace {

// An arc of a lattice in the terms of an alignment.
AlignedArc Described(const Arc& arc, const GraphNotes& notes, const StateCells& cells) {
  const StateCell& from = cells.states[arc.source];
  const StateCell& to = cells.states[arc.destination];
  int token = arc.unit;
  if (const std::optional<Vocabulary>& vocabulary = notes.vocabulary;
      vocabulary && token >= vocabulary->size) {
    token = notes.topology ? TokenOfSymbol(*notes.topology, *vocabulary, token) : -1;
  }
  const bool advances = to.position > from.position;
  return {.frame = from.frame,
          .frames = to.frame - from.frame,
          .position = from.position,
          .unit = token,
          .advances = advances,
          .emits = advances && token >= 0};
}

}  // namespace

void AddScores(Backend& backend, const Graph& graph, GraphNotes& notes) {
  const auto posteriors = [&](bool tropical) {
    return ToVector<double>(
        backend,
        ScoreGraphs(backend, {&graph, 1}, {.tropical = tropical, .posteriors = true}).posteriors);
  };
  notes.occupancies = posteriors(/*tropical=*/false);
  const std::vector<double> chosen = posteriors(/*tropical=*/true);
  std::vector<int64_t> leaving(graph.states, -1);
  for (int64_t arc = 0; arc < std::ssize(chosen); ++arc) {
    if (chosen[arc] > 0.5) leaving[graph.arcs[arc].source] = arc;
  }
  notes.best_path.clear();
  for (int state = 0; state < graph.states && leaving[state] >= 0;) {
    notes.best_path.push_back(leaving[state]);
    state = graph.arcs[leaving[state]].destination;
  }
}

HeatMap HeatMapOf(Backend& backend, std::string id, const Graph& lattice, GraphNotes notes) {
  CheckNotes(lattice, notes);
  const std::optional<StateCells> cells = FindCells(lattice, notes);
  Require(cells.has_value(), "{} is not a lattice: a heat map needs arcs with frames and positions",
          id);
  AddScores(backend, lattice, notes);
  const double loss = -ToVector<double>(backend, ScoreGraphs(backend, {&lattice, 1}).totals)[0];
  HeatMap map(std::move(id), std::vector<int32_t>(cells->positions - 1, -1), {.loss = loss},
              std::vector<int>(cells->frames), cells->positions);
  const auto leaves_cell = [&](const AlignedArc& arc) {
    return arc.frame < map.frames() && (arc.frames > 0 || arc.advances);
  };
  for (size_t index = 0; index < lattice.arcs.size(); ++index) {
    const AlignedArc arc = Described(lattice.arcs[index], notes, *cells);
    if (!leaves_cell(arc)) continue;
    map.Add(arc.frame, arc.position, static_cast<float>(notes.occupancies[index]), arc.emits);
    // A file does not say which symbols are special, but those are the highest.
    if (arc.emits && (map.labels[arc.position] < 0 || arc.unit < map.labels[arc.position])) {
      map.labels[arc.position] = arc.unit;
    }
  }
  for (const int64_t index : notes.best_path) {
    map.best.cost -= lattice.arcs[index].weight;
    AlignedArc arc = Described(lattice.arcs[index], notes, *cells);
    arc.confidence = static_cast<float>(notes.occupancies[index]);
    if (leaves_cell(arc)) map.best.arcs.push_back(arc);
  }
  return map;
}

std::string DrawHeatMap(Backend& backend, std::span<const Graph> lattices,
                        std::span<const std::string> ids, const GraphNotes& notes,
                        const PictureOptions& options) {
  CheckHeatMapFormat(options.format);
  CheckFrameShift(options.frame_shift);
  Require(!lattices.empty() && ids.size() == lattices.size(),
          "there are {} ids for {} lattices; expected one each, and a lattice", ids.size(),
          lattices.size());
  std::vector<HeatMap> maps;
  const size_t count = options.format == PictureFormat::kHtml ? lattices.size() : 1;
  for (size_t index = 0; index < count; ++index) {
    maps.push_back(HeatMapOf(backend, ids[index], lattices[index], notes));
  }
  return DrawHeatMaps(maps, options);
}

}  // namespace treadle
