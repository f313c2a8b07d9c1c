// Recordings in any format that libsndfile reads, as one channel at a chosen rate.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "treadle/base/export.h"

namespace treadle {

/// A file, or a part of one. The path "-" is the standard input. Times are in seconds.
struct Clip {
  std::string path;
  std::optional<double> offset{};
  /// Manifests round it, so without an offset, one within 0.1 s of the file's means the whole file.
  std::optional<double> duration{};
};

/// The mean of the channels, resampled to `rate`, with full scale at 1. Throws InvalidArgument,
/// naming the file, if it is damaged, ends before the clip does, or the clip lasts over 4 hours.
TREADLE_API std::vector<float> ReadAudio(const Clip& clip, int rate);

/// How long ReadAudio()'s result lasts, from the header alone if that gives a length.
TREADLE_API double AudioSeconds(const Clip& clip);

}  // namespace treadle
