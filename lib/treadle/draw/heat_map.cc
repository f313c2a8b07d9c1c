#include "treadle/draw/heat_map.h"

#include <fmt/format.h>

#include <cmath>

#include "treadle/draw/cells.h"
#include "treadle/draw/plot.h"
#include "treadle/draw/render.h"
#include "treadle/kernels/math.h"

namespace treadle {
namespace {

// The path as one line, and the arcs that skip as another.
std::vector<Series> PathSeries(const Alignment& best) {
  std::vector<Series> series = {{"best path", {}}, {"skipped", {}, Mark::kDashes}};
  const Series* last = nullptr;
  for (const AlignedArc& arc : best.arcs) {
    Series& line = series[Skips(arc) ? 1 : 0];
    const Point from{static_cast<double>(arc.frame), static_cast<double>(arc.position)};
    if (&line != last) line.points.insert(line.points.end(), {{NAN, NAN}, from});
    line.points.push_back({from.x + arc.frames, from.y + (arc.advances ? 1 : 0)});
    last = &line;
  }
  for (Series& line : series) {
    if (line.points.empty()) line.name.clear();
  }
  return series;
}

// A picture has fewer pixels than this along either axis.
constexpr int kMaxPixels = 1024;

// A long lattice is pooled in blocks of cells, so that no matrix of its full size is made.
std::string HeatMapSvg(const HeatMap& map, const PictureOptions& options) {
  const int across = std::max(1, map.frames() / kMaxPixels);
  const int up = std::max(1, map.positions() / kMaxPixels);
  MatrixPlot plot{.title = options.title.empty() ? map.id : options.title,
                  .subtitle = Summary(map),
                  .rows = CeilDiv(map.positions(), up),
                  .columns = CeilDiv(map.frames(), across),
                  .x = {.title = options.frame_shift ? "seconds" : "frame",
                        .step = options.frame_shift.value_or(1) * across},
                  .y = {.title = "position", .step = static_cast<double>(up)},
                  .value_title = "occupancy",
                  .low = 1e-4,
                  .high = 1,
                  .log = true,
                  .overlays = PathSeries(map.best)};
  plot.values.resize(int64_t{plot.rows} * plot.columns);
  for (int t = 0; t < map.frames(); ++t) {
    for (int u = map.Begin(t); u < map.End(t); ++u) {
      const float value = map.visits[map.Index(t, u)];
      if (!(value > plot.low)) continue;
      float& block = plot.values[u / up * plot.columns + t / across];
      block = std::max(block, value);
    }
  }
  for (Series& line : plot.overlays) {
    for (Point& at : line.points) at = {(at.x + 0.5) / across - 0.5, (at.y + 0.5) / up - 0.5};
  }
  if (!options.tokens.empty() && up == 1) {
    plot.y.labels = {""};
    for (const int label : map.labels) plot.y.labels.push_back(TokenName(options.tokens, label));
  }
  return MatrixSvg(plot);
}

}  // namespace

HeatMap::HeatMap(std::string id, std::vector<int32_t> labels, Alignment best,
                 std::vector<int> begins, int width)
    : id(std::move(id)),
      labels(std::move(labels)),
      best(std::move(best)),
      begins(std::move(begins)),
      width(width),
      visits(int64_t{frames()} * width),
      emissions(visits.size()) {}

std::string Summary(const HeatMap& map) {
  const std::string size = fmt::format("T = {}, U = {}", map.frames(), map.labels.size());
  if (std::isnan(map.best.loss)) return size + ", the scores are NaN";
  if (map.best.arcs.empty()) return size + ", no path";
  return fmt::format("{}, loss {:.2f}, best path's cost {:.2f}", size, map.best.loss,
                     map.best.cost);
}

std::string DrawHeatMaps(std::span<const HeatMap> maps, const PictureOptions& options) {
  if (options.format == PictureFormat::kHtml) return HeatMapPage(maps, options);
  return RenderSvg(HeatMapSvg(maps.front(), options), options.format);
}

}  // namespace treadle
