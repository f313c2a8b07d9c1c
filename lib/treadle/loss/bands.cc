#include "treadle/loss/bands.h"

#include <algorithm>

#include "treadle/backend/loss_kernels.h"
#include "treadle/base/check.h"
#include "treadle/kernels/ranges.h"
#include "treadle/loss/host_transcripts.h"

namespace treadle {
namespace {

Rows OccupancyRows(const Backend& backend, std::string_view name, const TensorView& view) {
  Require(IsFloat(view.dtype) && view.device == backend.device(),
          "the {} occupancies are {} on {}; expected floating point on {}", name,
          NameOf(view.dtype), ToString(view.device), ToString(backend.device()));
  return {.data = view.data,
          .dtype = view.dtype,
          .batch_stride = view.strides[0],
          .frame_stride = view.strides[1],
          .row_stride = view.strides[2]};
}

std::vector<RangeLimits> LimitRanges(const HostTranscripts& lengths, int positions,
                                     const RangeOptions& options) {
  std::vector<RangeLimits> all;
  int widest = 0;
  for (int b = 0; b < lengths.size(); ++b) {
    RangeLimits& limits = all.emplace_back();
    limits.frames = lengths.frames(b);
    limits.labels = lengths.length(b);
    const int needed = options.one_label_per_frame ? 1 : (limits.labels - 1) / limits.frames + 2;
    limits.width = std::max(options.s_range, needed);
    widest = std::max(widest, limits.width);
  }
  for (RangeLimits& limits : all) {
    const int room = options.batch_wide ? positions : limits.labels + 1;
    limits.width = std::min(options.batch_wide ? widest : limits.width, room);
    limits.last_begin = room - limits.width;
    limits.slope = options.one_label_per_frame ? 1 : limits.width - 1;
  }
  return all;
}

}  // namespace

OwnedBand AlignmentBand(Backend& backend, const TensorView& alignment,
                        const Transcripts& transcripts, int64_t frames, int left, int right) {
  Require<OptionError>(left >= 0 && right >= 0, "the margins are {} and {}; expected 0 or more",
                       left, right);
  Require(alignment.rank() == 2 && IsIndex(alignment.dtype),
          "alignment is {} {}; expected int32 or int64 [B, U]", NameOf(alignment.dtype),
          ToString(alignment.shape));
  const int64_t batch = alignment.shape[0];
  const HostTranscripts lengths(backend, transcripts, Shape{batch, frames, alignment.shape[1] + 1});
  const auto all_frames = ToVector<int64_t>(backend, alignment);
  std::vector<int32_t> begin(batch * frames);
  std::vector<int32_t> end(begin.size());
  int width = 1;
  for (int64_t b = 0; b < batch; ++b) {
    const std::span at(all_frames.data() + b * alignment.shape[1], lengths.length(b));
    for (size_t u = 0; u < at.size(); ++u) {
      Require(at[u] >= 0 && at[u] < lengths.frames(b),
              "utterance {}: the alignment puts label {} at frame {}; expected 0 to {}", b, u,
              at[u], lengths.frames(b) - 1);
    }
    // By frame t a path must have emitted each label whose window has closed, and all before it,
    // and cannot have passed the first label whose window has not opened.
    std::vector<int64_t> deadline(at.begin(), at.end());
    for (size_t u = at.size(); u > 1; --u)
      deadline[u - 2] = std::min(deadline[u - 2], deadline[u - 1]);
    for (int64_t t = 0, closed = 0, opened = 0; t < frames; ++t) {
      while (closed < std::ssize(at) && deadline[closed] + right < t) ++closed;
      while (opened < std::ssize(at) && at[opened] - left <= t) ++opened;
      begin[b * frames + t] = static_cast<int32_t>(closed);
      end[b * frames + t] = static_cast<int32_t>(std::max(closed, opened + 1));
      width = std::max(width, static_cast<int>(opened + 1 - closed));
    }
  }
  return {CopyTo(backend, ViewOf(begin.data(), {batch, frames})),
          CopyTo(backend, ViewOf(end.data(), {batch, frames})), width};
}

OwnedBand PruneRanges(Backend& backend, const TensorView& labels, const TensorView& blanks,
                      const Transcripts& transcripts, const RangeOptions& options) {
  Require<OptionError>(options.s_range >= 1, "s_range is {}; expected 1 or more", options.s_range);
  const Shape& shape = blanks.shape;
  Require(shape.rank() == 3 && labels.rank() == 3 && labels.shape[0] == shape[0] &&
              labels.shape[1] >= shape[1] && labels.shape[2] >= shape[2] - 1,
          "the occupancies have the shapes {} and {}; expected [B, T, U] for labels and [B, T, U + "
          "1] for blanks",
          ToString(labels.shape), ToString(shape));
  const auto limits = LimitRanges(HostTranscripts(backend, transcripts, shape),
                                  static_cast<int>(shape[2]), options);
  const Buffer<RangeLimits> placed(backend, std::span(limits));
  OwnedBand band{Empty(backend, {shape[0], shape[1]}, DType::kInt32),
                 Empty(backend, {shape[0], shape[1]}, DType::kInt32), 1};
  for (const RangeLimits& utterance : limits) band.width = std::max(band.width, utterance.width);
  backend.loss().FindRanges({.batch = static_cast<int>(shape[0]),
                             .frames = static_cast<int>(shape[1]),
                             .limits = placed.get(),
                             .label_occupancy = OccupancyRows(backend, "label", labels),
                             .blank_occupancy = OccupancyRows(backend, "blank", blanks),
                             .begin = band.begin.as<int32_t>(),
                             .end = band.end.as<int32_t>()});
  return band;
}

}  // namespace treadle
