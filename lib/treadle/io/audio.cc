#include "treadle/io/audio.h"

#include <sndfile.h>
#include <soxr.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>
#include <span>

#include "treadle/base/check.h"
#include "treadle/io/input_file.h"
#include "treadle/io/sound_file.h"

namespace treadle {
namespace {

constexpr double kRounding = 0.1;  // Seconds.
constexpr double kMaxSeconds = 4 * 3600;
constexpr int kMinRate = 1000;
constexpr int64_t kBlock = 1 << 14;  // Samples read at once, over all channels.

// An open file, positioned at the start of the clip.
class Reader {
 public:
  explicit Reader(const Clip& clip)
      : name_(InputName(clip.path)),
        file_(clip.path,
              clip.offset && clip.duration ? *clip.offset + *clip.duration + kRounding : HUGE_VAL) {
    Require(rate() >= kMinRate, "{} has a sample rate of {} Hz; expected at least {}", name_,
            rate(), kMinRate);
    Select(clip);
  }

  int rate() const { return file_.info().samplerate; }
  double seconds() const { return static_cast<double>(left_) / rate(); }

  // The next samples, mixed down. Empty at the end.
  std::span<const float> Next() {
    const int channels = file_.info().channels;
    const int64_t wanted = std::min(left_, kBlock / channels);
    block_.resize(kBlock);
    const int64_t count = sf_readf_float(file_.get(), block_.data(), wanted);
    Require(count == wanted, "{} is damaged or cut short: {:.2f} s are missing", name_,
            static_cast<double>(left_ - count) / rate());
    left_ -= count;
    for (int64_t index = 0; channels > 1 && index < count; ++index) {
      const float* frame = &block_[index * channels];
      block_[index] = std::accumulate(frame, frame + channels, 0.0F) / static_cast<float>(channels);
    }
    int wild = 0;  // Floating-point files may use the scale of 32-bit integers.
    for (int64_t index = 0; index < count; ++index) wild |= std::abs(block_[index]) < 1e10F ? 0 : 1;
    Require(wild == 0, "{} has a sample that is not finite, or far beyond full scale", name_);
    return {block_.data(), static_cast<size_t>(count)};
  }

 private:
  void Select(const Clip& clip) {
    const double length = static_cast<double>(file_.info().frames) / rate();
    const double begin = clip.offset.value_or(0);
    double end = clip.duration ? begin + *clip.duration : length;
    Require(begin >= 0 && begin <= std::min(end, length) && end <= length + kRounding,
            "{} lasts {:.3f} s, so it has no part from {} s to {} s", name_, length, begin, end);
    if (end > length - (clip.offset ? 0 : kRounding)) end = length;
    Require(end - begin <= kMaxSeconds,
            "{} lasts {:.0f} s; the limit is 4 hours, so give an offset and a duration", name_,
            end - begin);
    const int64_t first = std::llround(begin * rate());
    left_ = std::llround(end * rate()) - first;
    Require(file_.Seek(first), "cannot go to {} s in {}: {}", begin, name_,
            sf_strerror(file_.get()));
  }

  std::string name_;
  SoundFile file_;
  int64_t left_ = 0;
  std::vector<float> block_;
};

void CheckResampler(soxr_error_t error) {
  if (error != nullptr) Fail<Error>("resampling failed: {}", error);
}

// A block at a time, so that only the result is ever held whole.
void Resample(Reader& reader, int rate, std::vector<float>& samples) {
  soxr_error_t error = nullptr;
  const std::unique_ptr<soxr, decltype(&soxr_delete)> resampler(
      soxr_create(reader.rate(), rate, 1, &error, nullptr, nullptr, nullptr), soxr_delete);
  CheckResampler(error);
  std::vector<float> out(kBlock * rate / reader.rate() + kBlock);
  for (bool more = true; more;) {
    const std::span<const float> in = reader.Next();
    size_t made = 0;  // Null input drains the filter.
    CheckResampler(soxr_process(resampler.get(), in.empty() ? nullptr : in.data(), in.size(),
                                nullptr, out.data(), out.size(), &made));
    samples.insert(samples.end(), out.data(), out.data() + made);
    more = !in.empty() || made > 0;
  }
}

}  // namespace

std::vector<float> ReadAudio(const Clip& clip, int rate) {
  Require(rate >= kMinRate, "rate is {} Hz; expected at least {}", rate, kMinRate);
  Reader reader(clip);
  std::vector<float> samples;
  samples.reserve(std::llround(reader.seconds() * rate) + 1);
  if (reader.rate() != rate) {
    Resample(reader, rate, samples);
  } else {
    for (auto block = reader.Next(); !block.empty(); block = reader.Next()) {
      samples.insert(samples.end(), block.begin(), block.end());
    }
  }
  return samples;
}

double AudioSeconds(const Clip& clip) { return Reader(clip).seconds(); }

}  // namespace treadle
