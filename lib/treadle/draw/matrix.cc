#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "treadle/base/check.h"
#include "treadle/draw/palette.h"
#include "treadle/draw/plot.h"
#include "treadle/draw/svg.h"
#include "treadle/io/unicode.h"

namespace treadle {
namespace {

constexpr int kShades = 48;
constexpr double kLabelPitch = 13;  // The least distance between labels, in pixels.
constexpr double kMaxWidth = 760;
constexpr double kMaxLabelled = 64;  // Rows or columns.
constexpr float kNothing = -std::numeric_limits<float>::infinity();

std::string ColourOf(int shade) {
  const double along = shade * (kRamp.size() - 1.0) / (kShades - 1);
  const size_t stop = std::min(static_cast<size_t>(along), kRamp.size() - 2);
  const auto mixed = [&](int channel) {
    return std::lround(std::lerp(kRamp[stop][channel], kRamp[stop + 1][channel], along - stop));
  };
  return fmt::format("#{:02x}{:02x}{:02x}", mixed(0), mixed(1), mixed(2));
}

// From values to shades.
Scale ShadeScale(const MatrixPlot& plot) {
  Scale scale{plot.low, plot.high, 0, kShades - 1, plot.log};
  if (plot.low == plot.high && !plot.log) {
    scale.high = kNothing;
    scale.low = -scale.high;
    for (const double value : plot.values) {
      if (!std::isfinite(value)) continue;
      scale.low = std::min(scale.low, value);
      scale.high = std::max(scale.high, value);
    }
    if (scale.low > scale.high) scale.low = scale.high = 0;
    if (scale.low == scale.high) scale.high += std::max(1.0, std::abs(scale.low));
  }
  Require(scale.low < scale.high && std::isfinite(scale.high - scale.low) &&
              (!plot.log || scale.low > 0),
          "the colour bar runs from {} to {}; expected low < high, and 0 < low with log", plot.low,
          plot.high);
  return scale;
}

// The largest value in each of `rows` by `columns` blocks. NaNs are passed over.
std::vector<float> Pooled(const MatrixPlot& plot, int64_t rows, int64_t columns) {
  std::vector<float> pooled(rows * columns, kNothing);
  std::vector<int> block(plot.columns);
  for (int c = 0; c < plot.columns; ++c) block[c] = static_cast<int>(c * columns / plot.columns);
  for (int64_t r = 0; r < plot.rows; ++r) {
    float* const to = &pooled[r * rows / plot.rows * columns];
    const float* const from = &plot.values[r * plot.columns];
    for (int c = 0; c < plot.columns; ++c) to[block[c]] = std::max(to[block[c]], from[c]);
  }
  return pooled;
}

// One path per shade, made of horizontal runs. Unlike a bitmap, no viewer blurs it.
std::string ShadedCells(const MatrixPlot& plot, const Scale& shades, const Svg::Box& box) {
  const double width = box.right - box.left;
  const double height = box.bottom - box.top;
  const int rows = std::min(plot.rows, static_cast<int>(height));
  const int columns = std::min(plot.columns, static_cast<int>(width));
  const std::vector<float> values = Pooled(plot, rows, columns);
  const auto shade_at = [&](int r, int c) {
    const double value = values[r * columns + c];
    return value > shades.low ? std::lround(shades(std::min(value, shades.high))) : 0;
  };
  std::array<std::string, kShades> paths;
  for (int r = 0; r < rows; ++r) {
    for (int c = 0, end = 0; c < columns; c = end) {
      const int64_t shade = shade_at(r, c);
      for (end = c + 1; end < columns && shade_at(r, end) == shade;) ++end;
      if (shade > 0) fmt::format_to(std::back_inserter(paths[shade]), "M{} {}h{}", c, r, end - c);
    }
  }
  std::string markup =
      fmt::format(R"x(<g transform="translate({} {}) scale({:.6f} {:.6f}) translate(0 .5)" )x"
                  R"(shape-rendering="crispEdges">)",
                  box.left, box.bottom, width / columns, -height / rows);
  for (int shade = 1; shade < kShades; ++shade) {
    if (paths[shade].empty()) continue;
    markup += fmt::format("<path stroke=\"{}\" d=\"{}\"/>\n", ColourOf(shade), paths[shade]);
  }
  return markup + "</g>\n";
}

std::string Outline(const Svg::Box& box) {
  return fmt::format(R"(<path d="M{} {}H{}V{}H{}z" fill="none" stroke="#c5cad3"/>)", box.left,
                     box.top, box.right, box.bottom, box.left);
}

// Returns where it ends.
double ColourBar(Svg& svg, const Svg::Box& box, Scale scale, std::string_view title) {
  const Svg::Box bar{box.right + 18, box.top, box.right + 30, std::min(box.bottom, box.top + 192)};
  const double step = (bar.bottom - bar.top) / kShades;
  for (int shade = 0; shade < kShades; ++shade) {
    svg.Add(fmt::format(R"(<rect x="{}" y="{}" width="12" height="{:.1f}" fill="{}"/>)", bar.left,
                        bar.top, (kShades - shade) * step, ColourOf(shade)));
  }
  svg.Add(Outline(bar));
  scale.from = bar.bottom;
  scale.to = bar.top;
  const std::vector<Tick> ticks = scale.Ticks(28);
  for (const Tick& tick : ticks) svg.Text({bar.right + 6, tick.pixel}, tick.text, "start");
  const double end = bar.right + Svg::AxisWidth(ticks);
  svg.Text({end - 22, (bar.top + bar.bottom) / 2}, title, "middle", -90);
  return end;
}

bool Labelled(const MatrixAxis& axis) {
  return !axis.labels.empty() && axis.labels.size() <= kMaxLabelled;
}

// Pixels for `count` rows or columns.
double Extent(const MatrixAxis& axis, int count, double least, double most) {
  const double wanted = std::clamp(28.0 * count, least, most);
  return Labelled(axis) ? std::max(wanted, kLabelPitch * count) : wanted;
}

std::vector<Tick> TicksOf(const MatrixAxis& axis, const Scale& cells, double gap) {
  if (!Labelled(axis)) {
    return Scale{cells.low * axis.step, cells.high * axis.step, cells.from, cells.to}.Ticks(
        gap, axis.step);
  }
  std::vector<Tick> ticks;
  for (const std::string& label : axis.labels) {
    ticks.push_back(
        {cells(static_cast<double>(ticks.size())), label == " " ? Visible(label) : label});
  }
  return ticks;
}

void CheckAxis(const MatrixAxis& axis, int count, std::string_view what) {
  Require(axis.labels.empty() || std::ssize(axis.labels) == count,
          "the matrix has {} {} but {} labels for them", count, what, axis.labels.size());
  Require(std::isfinite(axis.step) && axis.step > 0,
          "the step between {} is {}; expected a positive number", what, axis.step);
}

}  // namespace

std::string MatrixSvg(const MatrixPlot& plot) {
  Require(plot.rows > 0 && plot.columns > 0 &&
              std::ssize(plot.values) == int64_t{plot.rows} * plot.columns,
          "the matrix has {} values for {} rows and {} columns; expected one per cell, and a cell",
          plot.values.size(), plot.rows, plot.columns);
  CheckAxis(plot.x, plot.columns, "columns");
  CheckAxis(plot.y, plot.rows, "rows");
  const Scale shades = ShadeScale(plot);

  const double top = 16 + (plot.title.empty() ? 0 : 24) + (plot.subtitle.empty() ? 0 : 18);
  const Scale y{-0.5, plot.rows - 0.5, top + Extent(plot.y, plot.rows, 140, 380), top};
  const std::vector<Tick> rows = TicksOf(plot.y, y, 36);
  const double left = Svg::AxisWidth(rows);
  const Scale x{-0.5, plot.columns - 0.5, left,
                left + Extent(plot.x, plot.columns, 240, kMaxWidth)};
  const std::vector<Tick> columns = TicksOf(plot.x, x, 56);
  const double longest = Svg::AxisWidth(columns) - Svg::AxisWidth({});
  const bool upright = Labelled(plot.x) && longest + 2 > x(1) - x(0);
  const double depth = upright ? longest + 12 : 22;

  const Svg::Box box{x.from, y.to, x.to, y.from};
  Svg svg(box);
  svg.Heading(plot.title, plot.subtitle);
  svg.Add(ShadedCells(plot, shades, box));
  svg.Draw(plot.overlays, x, y, kOverlayColours, x(1) - x(0) > 2 ? 2 : 1);
  svg.Add(Outline(box));
  svg.LeftAxis(rows, plot.y.title);
  svg.BottomAxis(columns, plot.x.title, depth, upright);
  const double right = ColourBar(svg, box, shades, plot.value_title);
  return svg.Finish(right, svg.Legend(plot.overlays, kOverlayColours, box.bottom + depth + 22) + 8);
}

}  // namespace treadle
