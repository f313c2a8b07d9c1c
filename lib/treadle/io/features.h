// Log-mel features, as NeMo's models take them.
#pragma once

#include <memory>
#include <span>

#include "treadle/backend/tensor.h"

namespace treadle {

struct MelPlan;

/// Lengths are in samples.
struct FeatureOptions {
  int sample_rate = 16000;
  int fft_size = 512;
  int window = 400;  ///< A symmetric Hann window.
  int hop = 160;
  int mels = 80;  ///< Slaney's scale and areas, from 0 Hz to half the rate.
  double preemphasis = 0.97;
  double log_guard = 0x1p-24;  ///< Added to each band's power before the logarithm.
  bool normalize = true;       ///< Give each band of an utterance mean 0 and deviation 1.
};

/// Threads may share one.
class TREADLE_API FrontEnd {
 public:
  /// Throws OptionError.
  explicit FrontEnd(const FeatureOptions& options = {});

  const FeatureOptions& options() const { return options_; }
  /// Seconds between frames.
  double frame_shift() const { return static_cast<double>(options_.hop) / options_.sample_rate; }

  /// float32 [samples / hop, mels] on the host. Frame t is centred on sample t * hop, and the
  /// signal is taken to lie among zeros.
  Tensor Compute(std::span<const float> samples) const;

 private:
  FeatureOptions options_;
  std::shared_ptr<const MelPlan> plan_;
};

}  // namespace treadle
