#include "treadle/model/dataset.h"

#include <algorithm>
#include <cmath>

#include "treadle/base/check.h"
#include "treadle/base/parallel.h"
#include "treadle/kernels/random.h"
#include "treadle/model/batching.h"

namespace treadle {
namespace {

constexpr int kMaxNamedRows = 10;
constexpr double kLengthJitter = 0.2;  // So that a row has other neighbours in each epoch.
constexpr int kBandMasks = 2;
constexpr double kBandMaskShare = 0.15;
constexpr int kFramesPerTimeMask = 100;
constexpr int kTimeMaskFrames = 8;

// The same numbers with any standard library.
class Draws {
 public:
  explicit Draws(uint64_t seed) : seed_(seed) {}
  // In [0, 1).
  double Share() { return static_cast<double>(DeriveSeed(seed_, count_++) >> 11) * 0x1p-53; }
  // In [0, most].
  int UpTo(double most) { return static_cast<int>(Share() * (std::floor(most) + 1)); }

 private:
  uint64_t seed_;
  uint64_t count_ = 0;
};

double CheckedSeconds(const ManifestRow& row, bool needs_text, const FrontEnd& front_end) {
  if (!row.problem.empty()) throw InvalidArgument(row.problem);
  Require(row.text || (row.tokens && !needs_text), R"(it has no "text")");
  const double seconds =
      row.samples ? static_cast<double>(row.samples->size()) / front_end.options().sample_rate
                  : AudioSeconds(row.audio);
  Require(seconds >= front_end.frame_shift(), "the audio is shorter than one frame of {} s",
          front_end.frame_shift());
  return seconds;
}

}  // namespace

UsableRows::UsableRows(std::span<const ManifestRow> all, bool needs_text, const FrontEnd& front_end,
                       const BadRowHandler& on_bad_row) {
  std::vector<double> lengths(all.size());
  std::vector<std::string> problems(all.size());
  ParallelFor(std::ssize(all), [&](int64_t index, int) {
    try {
      lengths[index] = CheckedSeconds(all[index], needs_text, front_end);
    } catch (const InvalidArgument& error) {
      problems[index] = error.what();
    }
  });
  std::string named;
  for (size_t index = 0; index < all.size(); ++index) {
    if (problems[index].empty()) {
      rows.push_back(all[index]);
      seconds.push_back(lengths[index]);
    } else if (on_bad_row) {
      on_bad_row(all[index], problems[index]);
    } else if (index - rows.size() < kMaxNamedRows) {
      named += "\n  " + all[index].Blame(problems[index]);
    }
  }
  Require(named.empty(), "{} of {} rows cannot be used:{}", all.size() - rows.size(), all.size(),
          named);
  Require(all.empty() || !rows.empty(), "none of the {} rows can be used", all.size());
}

Dataset::Dataset(UsableRows usable, const SpeechModel& model, int64_t cache_bytes,
                 const BadRowHandler& on_bad_row)
    : usable_(std::move(usable)),
      model_(model),
      labels_(usable_.rows.size()),
      problems_(labels_.size()) {
  const Vocabulary vocabulary = model.vocabulary();
  ParallelFor(size(), [&](int64_t index, int) {
    const ManifestRow& row = usable_.rows[index];
    try {
      labels_[index] = model.Labels(row, vocabulary);
    } catch (const InvalidArgument& error) {
      problems_[index] = error.what();
    }
  });
  for (int index = 0; index < size(); ++index) {
    if (!problems_[index].empty()) ReportBadRow(on_bad_row, row(index), problems_[index]);
  }
  const double bytes_per_second =
      4.0 * model.front_end.options().mels / model.front_end.frame_shift();
  for (const double seconds : usable_.seconds) {
    const auto bytes = static_cast<int64_t>(seconds * bytes_per_second);
    if (cached_bytes_ + bytes > cache_bytes) break;
    cached_bytes_ += bytes;
    cache_.emplace_back();
  }
}

uint64_t Dataset::Fingerprint(uint64_t sum) const {
  for (int index = 0; index < size(); ++index) {
    sum = AddToChecksum(sum, row(index).id);
    sum = DeriveSeed(sum, std::llround(usable_.seconds[index] * 1e6));
    for (const int label : labels_[index]) sum = DeriveSeed(sum, label);
  }
  return DeriveSeed(sum, size());
}

std::vector<std::vector<int>> Dataset::Epoch(double batch_seconds, uint64_t seed) const {
  Draws draws(seed);
  std::vector<double> keys = usable_.seconds;
  for (double& key : keys) key *= 1 + kLengthJitter * draws.Share();
  std::vector<std::vector<int>> batches = CutIntoBatches(usable_.seconds, keys, batch_seconds);
  for (int last = static_cast<int>(batches.size()) - 1; last > 0; --last) {
    std::swap(batches[last], batches[draws.UpTo(last)]);
  }
  return batches;
}

Examples Dataset::Load(std::span<const int> batch, const BadRowHandler& on_bad_row) {
  std::vector<Tensor> features(batch.size());
  std::vector<size_t> missing;
  for (size_t at = 0; at < batch.size(); ++at) {
    if (batch[at] < std::ssize(cache_)) features[at] = cache_[batch[at]];
    if (!features[at].defined() && problems_[batch[at]].empty()) missing.push_back(at);
  }
  ParallelFor(std::ssize(missing), [&](int64_t task, int) {
    const int index = batch[missing[task]];
    try {
      features[missing[task]] = model_.Features(row(index));
    } catch (const InvalidArgument& error) {
      problems_[index] = error.what();
    }
  });
  for (const size_t at : missing) {
    const int index = batch[at];
    if (!problems_[index].empty()) ReportBadRow(on_bad_row, row(index), problems_[index]);
    if (index < std::ssize(cache_)) cache_[index] = features[at];
  }
  Examples examples;
  for (size_t at = 0; at < batch.size(); ++at) {
    if (!features[at].defined()) continue;
    examples.rows.push_back(batch[at]);
    examples.features.push_back(std::move(features[at]));
    examples.labels.push_back(labels_[batch[at]]);
  }
  return examples;
}

void MaskFeatures(const nn::Sequences& features, double strength, uint64_t seed) {
  Draws draws(seed);
  const auto bands = static_cast<int>(features.rows.width());
  for (int b = 0; b < features.packing.size(); ++b) {
    const int frames = features.packing.length(b);
    float* values = features.rows.value.as<float>() + int64_t{bands} * features.packing.begin(b);
    for (int mask = 0; mask < kBandMasks; ++mask) {
      const int width = draws.UpTo(strength * kBandMaskShare * bands);
      const int first = draws.UpTo(bands - width);
      for (int64_t t = 0; t < frames; ++t) std::fill_n(values + t * bands + first, width, 0.0F);
    }
    for (int covered = 0; covered < frames; covered += kFramesPerTimeMask) {
      const int64_t width = std::min(draws.UpTo(strength * kTimeMaskFrames), frames / 5);
      const int64_t first = draws.UpTo(static_cast<double>(frames - width));
      std::fill_n(values + first * bands, width * bands, 0.0F);
    }
  }
}

uint64_t AddToChecksum(uint64_t sum, std::string_view bytes) {
  for (const unsigned char byte : bytes) sum = DeriveSeed(sum, byte);
  return sum;
}

}  // namespace treadle
