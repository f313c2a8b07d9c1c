#pragma once

#include <optional>

#include "binding/session.h"
#include "treadle/io/segments.h"

namespace treadle::python {

/// Turns best paths into the first fields of an `Alignment` of _align.py.
class PathWriter {
 public:
  PathWriter(TokenTable tokens, std::optional<double> frame_shift, nb::handle segment_type);

  nb::tuple operator()(const Alignment& path, std::span<const Letter> written = {}) const;

 private:
  nb::list Segments(const std::vector<Segment>& segments) const;

  Segmenter segmenter_;
  std::optional<double> frame_shift_;
  nb::handle segment_type_;
};

}  // namespace treadle::python
