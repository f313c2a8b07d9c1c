// Running an encoder over long sequences in bounded memory. Not installed.
#pragma once

#include <functional>

#include "treadle/nn/tape.h"

namespace treadle::nn {

/// How sequences are cut up, in frames of the result.
struct Windows {
  int whole;    ///< A sequence up to this long is not cut.
  int core;     ///< The most that a window gives,
  int context;  ///< and what it sees on each side of that.
  int batch;    ///< The frames that are computed at once.
};

/// Applies `run`, which gives a row of `width` for each `factor` rows, to a few windows at a time.
/// It has no gradient.
Sequences InWindows(Tape& tape, const Sequences& x, int factor, int64_t width,
                    const Windows& windows, const std::function<Sequences(const Sequences&)>& run);

}  // namespace treadle::nn
