// The spectra and mel sums of io/features.h.
#pragma once

#include <complex>
#include <cstdint>
#include <span>
#include <vector>

namespace treadle {

struct MelBand {
  int first_bin = 0;
  std::vector<float> weights{};
};

struct MelPlan {
  int hop = 0;
  float preemphasis = 0;
  float log_guard = 0;
  std::vector<float> window{};
  std::vector<MelBand> bands{};
  std::vector<std::complex<float>> roots{};  ///< e^(-2 pi i k / n), for a transform of even size n.
};

/// Rows [begin, end) of `features` [frames, bands]. Frame t is centred on sample t * hop.
void LogMels(const MelPlan& plan, std::span<const float> samples, int64_t begin, int64_t end,
             float* features);

}  // namespace treadle
