// The data that page.html shows.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <zlib.h>

#include <algorithm>
#include <boost/archive/iterators/base64_from_binary.hpp>
#include <boost/archive/iterators/transform_width.hpp>
#include <cmath>

#include "treadle/base/check.h"
#include "treadle/base/parallel.h"
#include "treadle/draw/cells.h"
#include "treadle/draw/heat_map.h"
#include "treadle/draw/palette.h"
#include "treadle/io/unicode.h"

namespace treadle {
namespace {

constexpr std::string_view kPage =
#include "page.inc"
    ;

constexpr float kLeast = 1e-6F;

// A value to the two digits that the page shows: 90 e + d - 9 for d * 10^(e - 7) with d from 10 to
// 99, or 0 below kLeast. Digits that are not shown would not compress.
uint16_t Code(float value) {
  if (!(value >= kLeast)) return 0;
  float scaled = std::min(value, 1.0F) * 1e7F;
  int exponent = 0;
  for (; scaled >= 99.5F; scaled /= 10) ++exponent;
  return static_cast<uint16_t>(90 * exponent + std::lround(scaled) - 9);
}

std::string DeflatedBase64(const std::vector<uint16_t>& codes) {
  const uLong bytes = codes.size() * sizeof(uint16_t);
  uLongf size = compressBound(bytes);
  std::vector<Bytef> deflated(size);
  const int status =
      compress2(deflated.data(), &size, reinterpret_cast<const Bytef*>(codes.data()), bytes, 2);
  Require<Error>(status == Z_OK, "cannot compress a heat map: {}", zError(status));
  namespace iterators = boost::archive::iterators;
  using Base64 = iterators::base64_from_binary<iterators::transform_width<const Bytef*, 6, 8>>;
  return {Base64(deflated.data()), Base64(deflated.data() + size)};  // atob() needs no padding.
}

// Each frame keeps the positions from its first to its last visible cell. "cells" has their visits,
// frame after frame, and then their emissions.
std::string CellFields(const HeatMap& map) {
  std::vector<int> firsts;
  std::vector<int> counts;
  std::vector<uint16_t> codes;
  std::vector<uint16_t> emissions;
  for (int64_t t = 0; t < map.frames(); ++t) {
    const int64_t row = map.Index(t, 0);
    int first = map.Begin(t);
    int end = std::max(first, map.End(t));
    while (first < end && !(map.visits[row + first] >= kLeast)) ++first;
    while (first < end && !(map.visits[row + end - 1] >= kLeast)) --end;
    firsts.push_back(first);
    counts.push_back(end - first);
    for (int u = first; u < end; ++u) {
      codes.push_back(Code(map.visits[row + u]));
      emissions.push_back(Code(map.emissions[row + u]));
    }
  }
  codes.insert(codes.end(), emissions.begin(), emissions.end());
  return fmt::format(R"("firsts":[{}],"counts":[{}],"cells":"{}")", fmt::join(firsts, ","),
                     fmt::join(counts, ","), DeflatedBase64(codes));
}

std::string UtteranceJson(const HeatMap& map, const TokenTable& tokens) {
  std::vector<std::string> labels;
  for (const int label : map.labels) labels.push_back(JsonString(TokenName(tokens, label)));
  std::vector<std::string> path;
  for (const AlignedArc& arc : map.best.arcs) {
    path.push_back(fmt::format("[{},{},{},{:d},{:d},{}]", arc.frame, arc.position, arc.frames,
                               arc.advances, Skips(arc), Code(arc.confidence)));
  }
  return fmt::format(R"({{"id":{},"summary":{},"labels":[{}],"path":[{}],{}}})", JsonString(map.id),
                     JsonString(Summary(map)), fmt::join(labels, ","), fmt::join(path, ","),
                     CellFields(map));
}

}  // namespace

std::string HeatMapPage(std::span<const HeatMap> maps, const PictureOptions& options) {
  std::vector<std::string> utterances(maps.size());
  ParallelFor(std::ssize(maps), [&](int64_t index, int /*thread*/) {
    utterances[index] = UtteranceJson(maps[index], options.tokens);
  });
  const std::string data =
      fmt::format(R"({{"title":{},"shift":{},"ramp":{},"colours":["{}"],"utterances":[{}]}})",
                  JsonString(options.title), options.frame_shift.value_or(0), kRamp,
                  fmt::join(kOverlayColours, "\",\""), fmt::join(utterances, ",\n"));
  // With no "<" in it, nothing in the data can end its element.
  return Replaced(std::string(kPage), "{{data}}", Replaced(data, "<", "\\u003c"));
}

}  // namespace treadle
