// The utterances that a run learns from or is validated on.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "treadle/model/corpus.h"

namespace treadle {

/// The rows that have a transcript and audio with a sound header.
struct UsableRows {
  /// Without a handler, a bad row throws InvalidArgument, which names the first few.
  UsableRows(std::span<const ManifestRow> all, bool needs_text, const FrontEnd& front_end,
             const BadRowHandler& on_bad_row);

  std::vector<ManifestRow> rows;
  std::vector<double> seconds;
};

struct Examples {
  std::vector<int> rows;
  std::vector<Tensor> features;
  std::vector<std::vector<int>> labels;
};

class Dataset {
 public:
  /// Features are kept once computed, for as many rows as fit in `cache_bytes`.
  Dataset(UsableRows usable, const SpeechModel& model, int64_t cache_bytes,
          const BadRowHandler& on_bad_row);

  const ManifestRow& row(int index) const { return usable_.rows[index]; }
  int64_t size() const { return std::ssize(labels_); }
  int64_t cached_bytes() const { return cached_bytes_; }
  /// Adds the ids, lengths and labels to a running checksum.
  uint64_t Fingerprint(uint64_t sum) const;

  /// Every row once, in batches of like length. Their make-up and order depend on `seed`.
  std::vector<std::vector<int>> Epoch(double batch_seconds, uint64_t seed) const;
  /// Damage past a file's header shows only here. With a handler, which hears of it once, such a
  /// row is left out; otherwise it throws InvalidArgument.
  Examples Load(std::span<const int> batch, const BadRowHandler& on_bad_row);

 private:
  UsableRows usable_;
  const SpeechModel& model_;
  std::vector<std::vector<int>> labels_;
  std::vector<Tensor> cache_;  ///< For the first rows.
  std::vector<std::string> problems_;
  int64_t cached_bytes_ = 0;
};

/// SpecAugment: zeroes random bands and runs of frames in PackFeatures()'s result.
void MaskFeatures(const nn::Sequences& features, double strength, uint64_t seed);

uint64_t AddToChecksum(uint64_t sum, std::string_view bytes);

}  // namespace treadle
