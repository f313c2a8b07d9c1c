#include "treadle/io/features.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "treadle/base/check.h"
#include "treadle/base/parallel.h"
#include "treadle/cpu/log_mels.h"

namespace treadle {
namespace {

constexpr int64_t kTask = 1024;  // Frames that one thread takes at a time.
constexpr double kLeastSpread = 1e-5;

// Slaney's scale: 15 mels of equal width up to 1 kHz, then 27 for each factor of 6.4.
double ToMel(double hertz) {
  return hertz < 1000 ? hertz * 0.015 : 15 + 27 * std::log(hertz / 1000) / std::log(6.4);
}
double ToHertz(double mel) {
  return mel < 15 ? mel / 0.015 : 1000 * std::pow(6.4, (mel - 15) / 27);
}

const FeatureOptions& Checked(const FeatureOptions& options) {
  const auto check = [](std::string_view name, double value, double least, double most) {
    Require<OptionError>(value >= least && value <= most, "{} is {}; expected {} to {}", name,
                         value, least, most);
  };
  check("sample_rate", options.sample_rate, 1000, 192000);
  check("fft_size", options.fft_size, 2, 1 << 14);
  check("window", options.window, 2, options.fft_size);
  check("hop", options.hop, 1, 1 << 14);
  check("mels", options.mels, 1, options.fft_size);
  check("preemphasis", options.preemphasis, 0, 1);
  check("log_guard", options.log_guard, 1e-30, 1);
  Require<OptionError>(options.fft_size % 2 == 0, "fft_size is {}; expected an even number",
                       options.fft_size);
  return options;
}

void NormalizeBands(float* features, int64_t frames, int mels) {
  std::vector<double> mean(mels);
  std::vector<double> scale(mels);
  const auto each = [&](auto&& visit) {
    for (int64_t t = 0; t < frames; ++t) {
      for (int band = 0; band < mels; ++band) visit(features[t * mels + band], band);
    }
  };
  each([&](float value, int band) { mean[band] += value; });
  for (double& sum : mean) sum /= static_cast<double>(frames);
  each([&](float value, int band) { scale[band] += (value - mean[band]) * (value - mean[band]); });
  const auto freedom = static_cast<double>(std::max<int64_t>(frames - 1, 1));
  for (double& squares : scale) squares = 1 / (std::sqrt(squares / freedom) + kLeastSpread);
  each([&](float& value, int band) {
    value = static_cast<float>((value - mean[band]) * scale[band]);
  });
}

std::vector<MelBand> SlaneyBands(const FeatureOptions& options) {
  const double spacing = ToMel(options.sample_rate / 2.0) / (options.mels + 1);
  const double bin_width = static_cast<double>(options.sample_rate) / options.fft_size;
  std::vector<MelBand> bands;
  for (int mel = 0; mel < options.mels; ++mel) {
    const double low = ToHertz(mel * spacing);
    const double peak = ToHertz((mel + 1) * spacing);
    const double high = ToHertz((mel + 2) * spacing);
    MelBand& band = bands.emplace_back(MelBand{static_cast<int>(low / bin_width) + 1});
    for (int bin = band.first_bin; bin * bin_width < high && 2 * bin <= options.fft_size; ++bin) {
      const double hertz = bin * bin_width;
      const double height = std::min((hertz - low) / (peak - low), (high - hertz) / (high - peak));
      band.weights.push_back(static_cast<float>(2 * height / (high - low)));
    }
  }
  return bands;
}

MelPlan MakePlan(const FeatureOptions& options) {
  MelPlan plan = {.hop = options.hop,
                  .preemphasis = static_cast<float>(options.preemphasis),
                  .log_guard = static_cast<float>(options.log_guard),
                  .bands = SlaneyBands(options)};
  for (int index = 0; index < options.window; ++index) {
    const double sine = std::sin(std::numbers::pi * index / (options.window - 1));
    plan.window.push_back(static_cast<float>(sine * sine));
  }
  for (int index = 0; index < options.fft_size; ++index) {
    plan.roots.emplace_back(std::polar(1.0, -2 * std::numbers::pi * index / options.fft_size));
  }
  return plan;
}

}  // namespace

FrontEnd::FrontEnd(const FeatureOptions& options)
    : options_(Checked(options)), plan_(std::make_shared<MelPlan>(MakePlan(options))) {}

Tensor FrontEnd::Compute(std::span<const float> samples) const {
  const int64_t frames = std::ssize(samples) / options_.hop;
  Tensor features = HostTensor({frames, options_.mels}, DType::kFloat32);
  ParallelRanges(frames, kTask, [&](int64_t begin, int64_t end) {
    LogMels(*plan_, samples, begin, end, features.as<float>());
  });
  if (options_.normalize) NormalizeBands(features.as<float>(), frames, options_.mels);
  return features;
}

}  // namespace treadle
