#include "treadle/loss/host_transcripts.h"

#include <algorithm>

#include "treadle/backend/tensor.h"
#include "treadle/base/check.h"
#include "treadle/kernels/plan.h"

namespace treadle {
namespace {

std::vector<int64_t> Read(Backend& backend, std::string_view name, const TensorView& view,
                          int64_t batch, int rank = 1) {
  Require(view.rank() == rank && view.shape[0] == batch && IsIndex(view.dtype),
          "{} is {} {}; expected int32 or int64 [{}{}]", name, NameOf(view.dtype),
          ToString(view.shape), batch, rank == 2 ? ", U" : "");
  return ToVector<int64_t>(backend, view);
}

}  // namespace

HostTranscripts::HostTranscripts(Backend& backend, const Transcripts& transcripts,
                                 const Shape& cells) {
  Require(std::max({cells[0], cells[1], cells[2]}) <= INT32_MAX && cells.elements() >= 0,
          "a band cannot have the shape {}", ToString(cells));
  frames_ = Read(backend, "logit_lengths", transcripts.logit_lengths, cells[0]);
  lengths_ = Read(backend, "target_lengths", transcripts.target_lengths, cells[0]);
  width_ = static_cast<int>(cells[2] - 1);
  Check(static_cast<int>(cells[1]), {});
}

HostTranscripts::HostTranscripts(Backend& backend, const Transcripts& transcripts,
                                 const Vocabulary& vocabulary) {
  const int64_t batch = transcripts.logit_lengths.shape[0];
  frames_ = Read(backend, "logit_lengths", transcripts.logit_lengths, batch);
  lengths_.resize(batch);
  if (transcripts.unit_schemas.empty()) {
    lengths_ = Read(backend, "target_lengths", transcripts.target_lengths, batch);
    targets_ = Read(backend, "targets", transcripts.targets, batch, 2);
    width_ = static_cast<int>(transcripts.targets.shape[1]);
  }
  Check(INT32_MAX, vocabulary);
}

void HostTranscripts::Check(int most_frames, const Vocabulary& vocabulary) const {
  PlanArgs plan;
  plan.cells = {.batch = size(), .frames = most_frames, .positions = width_ + 1};
  plan.vocabulary = vocabulary;
  if (!targets_.empty()) plan.targets = {targets_.data(), true, width_, 1};
  plan.logit_lengths = {frames_.data(), true, 1};
  plan.target_lengths = {lengths_.data(), true, 1};
  plan.max_labels = width_;
  CheckOnHost(plan);
}

}  // namespace treadle
