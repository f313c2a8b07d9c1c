#include "treadle/loss/log_probabilities.h"

#include <algorithm>
#include <unordered_map>

#include "treadle/base/check.h"
#include "treadle/loss/job.h"
#include "treadle/loss/lattice_batch.h"

namespace treadle {
namespace {

TensorView WithPositions(TensorView view) {
  if (view.rank() == 3) {
    view.shape = {view.shape[0], view.shape[1], 1, view.shape[2]};
    view.strides = {view.strides[0], view.strides[1], view.strides[1], view.strides[2]};
  }
  return view;
}

}  // namespace

LogProbabilities::LogProbabilities(const Shape& logits, std::span<const int64_t> offsets)
    : shape_(logits) {
  Require(logits.rank() == 3 || logits.rank() == 4,
          "logits have the shape {}; expected [B, T, U + 1, V] or [B, T, V]", ToString(logits));
  const int64_t elements = logits.elements();
  const int64_t outputs = logits[logits.rank() - 1];
  const int64_t per_frame = outputs * (logits.rank() == 4 ? logits[2] : 1);
  frames_.assign(logits[0], 1);
  schemas_.assign(logits[0], {.states = 2});
  std::vector<std::unordered_map<int64_t, int32_t>> arc_of(logits[0]);
  reads_.reserve(offsets.size());
  for (const int64_t offset : offsets) {
    Read& read = reads_.emplace_back();
    if (offset < 0) continue;
    if (offset >= elements) Fail("an offset is {}, but logits have {} elements", offset, elements);
    const int64_t frame = offset / per_frame;
    const int64_t in_frame = offset % per_frame;
    read.b = static_cast<int32_t>(frame / logits[1]);
    read.frame = static_cast<int32_t>(frame % logits[1]);
    frames_[read.b] = std::max(frames_[read.b], read.frame + 1);
    std::vector<Arc>& arcs = schemas_[read.b].arcs;
    const auto [found, is_new] = arc_of[read.b].try_emplace(in_frame, arcs.size());
    read.arc = found->second;
    if (!is_new) continue;
    arcs.push_back({.unit = static_cast<int32_t>(in_frame % outputs),
                    .position = static_cast<int32_t>(in_frame / outputs)});
  }
}

Logits LogProbabilities::ModelOf(const TensorView& logits) const {
  Require(logits.shape == shape_, "logits have the shape {}; expected {}", ToString(logits.shape),
          ToString(shape_));
  return {WithPositions(logits)};
}

Transcripts LogProbabilities::transcripts() const {
  return {.logit_lengths = ViewOf(frames_.data(), {std::ssize(frames_)}), .unit_schemas = schemas_};
}

Sums LogProbabilities::Places(const Job& job) const {
  const Cells& cells = job.cells();
  Sums places;
  places.first.reserve(reads_.size() + 1);
  places.indices.reserve(reads_.size());
  for (const auto& [b, frame, arc] : reads_) {
    if (b >= 0) {
      const SchemaReads::Read& read = job.schema_reads()->arcs[b][arc];
      places.indices.push_back(cells.IndexOf({b, frame, read.position}) * cells.record_size +
                               read.slot);
    }
    places.first.push_back(std::ssize(places.indices));
  }
  return places;
}

LossShapes LogProbabilities::Shapes(Backend& backend, const TensorView& logits) const {
  LossShapes shapes = loss_.Shapes(backend, ModelOf(logits), transcripts());
  shapes.losses = {std::ssize(reads_)};
  return shapes;
}

void LogProbabilities::Forward(Backend& backend, const TensorView& logits, const TensorView& scores,
                               const TensorView& saved) const {
  const Model model = ModelOf(logits);
  const Transcripts batch = transcripts();
  Job job(loss_, backend, model, batch);
  job.CheckDense("scores", scores, {std::ssize(reads_)}, job.cells().real);
  job.CheckDense("saved", saved, job.shapes().saved, job.cells().real);
  Score(job, model, saved);
  Places(job).Sum(backend, scores, saved);
}

void LogProbabilities::Backward(Backend& backend, const TensorView& logits, const TensorView& saved,
                                const TensorView& upstream, const TensorView& gradient) const {
  const Logits model = ModelOf(logits);
  const Transcripts batch = transcripts();
  Job job(loss_, backend, model, batch);
  job.CheckDense("saved", saved, job.shapes().saved, job.cells().real);
  job.CheckTensor("the upstream gradient", upstream, {std::ssize(reads_)}, job.cells().real);
  job.CheckGradient(gradient, logits);
  job.Plan(saved.data);
  const Cells& cells = job.cells();
  ToScores(Places(job), cells, int64_t{cells.batch} * cells.frames)
      .Sum(backend, saved, Place(backend, upstream, cells.real));

  // The kernel takes occupancies, which are minus a loss's derivatives by the scores.
  const std::vector<double> minus_one(cells.batch, -1);
  const Tensor scales = Place(backend, ViewOf(minus_one.data(), {cells.batch}), cells.real);
  const Uploaded keep_all(backend, std::vector<float>(cells.batch, -INFINITY));
  job.kernels().Gradient({.cells = cells,
                          .rules = job.rules(),
                          .logits = RowsOf(model, model.values),
                          .gradient = RowsOf(model, WithPositions(gradient)),
                          .scales = scales.data,
                          .cutoffs = keep_all.get()});
}

}  // namespace treadle
