#pragma once

#include <vector>

#include "treadle/backend/backend.h"
#include "treadle/loss/batch.h"
#include "treadle/schema/topology.h"

namespace treadle {

/// The caller's lengths and labels on the host, checked as a loss checks them. It waits for a GPU.
class HostTranscripts {
 public:
  /// The lengths alone, which must fit [B, T, U + 1] `cells`.
  HostTranscripts(Backend& backend, const Transcripts& transcripts, const Shape& cells);
  /// With the labels, of which the caller's own schemas have none.
  HostTranscripts(Backend& backend, const Transcripts& transcripts, const Vocabulary& vocabulary);

  int size() const { return static_cast<int>(frames_.size()); }
  int frames(int64_t b) const { return static_cast<int>(frames_[b]); }
  int length(int64_t b) const { return static_cast<int>(lengths_[b]); }
  std::vector<int32_t> labels(int64_t b) const {
    return {targets_.begin() + b * width_, targets_.begin() + b * width_ + lengths_[b]};
  }

 private:
  void Check(int most_frames, const Vocabulary& vocabulary) const;

  std::vector<int64_t> frames_;
  std::vector<int64_t> lengths_;
  std::vector<int64_t> targets_;
  int width_ = 0;  // The most labels.
};

}  // namespace treadle
