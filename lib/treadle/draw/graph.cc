#include "treadle/draw/graph.h"

#include <fmt/format.h>

#include <cstdlib>

#include "treadle/base/check.h"
#include "treadle/draw/grid.h"
#include "treadle/draw/render.h"

namespace treadle {
namespace {

void CheckCount(int64_t count, std::string_view what, PictureFormat format) {
  const int64_t most = format == PictureFormat::kDot ? 1 << 21 : kMaxDrawnArcs;
  Require(
      count <= most,
      "the graph is too large for Graphviz, with about {} {} where {} is the limit; a lattice "
      "of any size can be drawn as a heat map (`treadle draw heatmap`, or the view \"heatmap\")",
      count, what, most);
}

// Graphviz's own layout takes minutes once many arcs pass over many states.
bool QuickToLayOut(const std::vector<Edge>& edges) {
  int64_t passed = 0;
  for (const Edge& edge : edges) passed += 1 + std::abs(edge.arc->destination - edge.arc->source);
  return edges.size() <= 400 && passed <= 2000;
}

// For a graph of unknown shape, which Graphviz lays out itself.
std::string FreeDot(const Graph& graph, const GraphNotes& notes, const std::vector<Edge>& edges,
                    const Legend& legend) {
  std::string text = "  graph [rankdir=LR, nodesep=0.25, ranksep=0.3, nslimit=8, mclimit=0.5]\n";
  for (int state = 0; const std::string& style : NodeStyles(graph, notes, edges)) {
    text += fmt::format("  {} [{}]\n", state++, style);
  }
  std::vector<int> loops(graph.states);
  for (const Edge& edge : edges) {
    const Arc& arc = *edge.arc;
    // Loops on one side of a node run through each other's labels.
    const bool below = arc.source == arc.destination && loops[arc.source]++ % 2 == 1;
    text += fmt::format("  {} -> {} [{}{}]\n", arc.source, arc.destination,
                        edge.Attributes(legend, /*haloed=*/true),
                        below ? ", tailport=sw, headport=se" : "");
  }
  return text;
}

std::string Body(const Graph& graph, const GraphNotes& notes, const PictureOptions& options,
                 Legend& legend) {
  if (const std::optional<StateCells> cells = FindCells(graph, notes)) {
    CheckCount(std::ssize(graph.arcs), "arcs", options.format);
    std::vector<Edge> edges = MakeEdges(graph, notes, &*cells, options.tokens, legend);
    LabelLattice(edges);
    return LatticeDot(graph, notes, *cells, edges, legend);
  }
  const std::vector<Edge> edges = Bundled(MakeEdges(graph, notes, nullptr, options.tokens, legend));
  CheckCount(std::ssize(edges), "arcs", options.format);
  return !notes.topology && QuickToLayOut(edges) ? FreeDot(graph, notes, edges, legend)
                                                 : ChainDot(graph, notes, edges, legend);
}

}  // namespace

void CheckDrawable(int64_t states, PictureFormat format) {
  CheckGraphFormat(format);
  CheckCount(states, "states", format);
}

std::string DrawGraph(const Graph& graph, const GraphNotes& notes, const PictureOptions& options) {
  CheckDrawable(graph.states, options.format);
  CheckNotes(graph, notes);
  Legend legend;
  const std::string body = Body(graph, notes, options, legend);
  const std::string preamble =
      legend.Preamble(options.title, !notes.occupancies.empty(), !notes.best_path.empty());
  return RenderDot(preamble + body + "}\n", options.format);
}

}  // namespace treadle
