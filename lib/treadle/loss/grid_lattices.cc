#include "treadle/loss/grid_lattices.h"

#include <algorithm>

namespace treadle {
namespace {

SweepArgs ArgsFor(const Job& job, const TensorView& losses) {
  return {.cells = job.cells(),
          .schedule = job.loss().schedule(),
          .zero_infinity = job.loss().options().zero_infinity,
          .losses = losses.data,
          .loss_dtype = losses.dtype,
          .scratch_budget = job.scratch_budget()};
}

// The token that a step reads in its own row, or -1. `labels` are padded with -1 to every position.
int TokenOf(const Job& job, const Step& step, const int32_t* labels, int position) {
  for (const Output& read : step.reads) {
    if (read.ahead > 0 || read.kind == OutputKind::kDuration) continue;
    return UnitOf(read, job.rules().vocabulary, labels, job.cells().positions, position);
  }
  return -1;
}

// `path` runs from the end to the start, and has a jump in pieces.
std::vector<AlignedArc> Decode(const Job& job, std::span<const PathArc> path,
                               const int32_t* labels) {
  std::vector<AlignedArc> arcs;
  for (; !path.empty(); path = path.first(path.size() - 1)) {
    const PathArc* arc = &path.back();
    const ScheduledStep& step = job.loss().schedule().steps[arc->step];
    if (step.continues) {
      arcs.back().frames += step.frames;
      arcs.back().confidence *= std::min(arc->occupancy, 1.0F);
      continue;
    }
    const Step& origin = job.loss().topology().steps[step.origin];
    arcs.push_back({.step = step.origin,
                    .frame = arc->frame,
                    .frames = step.frames,
                    .position = arc->position,
                    .unit = step.advance > 0 ? labels[arc->position]
                                             : TokenOf(job, origin, labels, arc->position),
                    .advances = step.advance > 0,
                    .emits = step.emits,
                    .confidence = std::min(arc->occupancy, 1.0F)});
  }
  return arcs;
}

}  // namespace

void SweepGrid(const Job& job, const LossOutputs& outputs) {
  SweepArgs args = ArgsFor(job, outputs.losses);
  args.occupancies = outputs.saved.defined();
  args.step_occupancies = outputs.occupancies.data;
  job.kernels().Sweep(args);
}

std::vector<Alignment> AlignGrid(const Job& job) {
  Backend& backend = job.backend();
  const Cells& cells = job.cells();
  const int64_t capacity = MaxPathArcs(cells, job.loss().schedule());
  const Tensor totals = Empty(backend, {2, cells.batch}, DType::kFloat64);
  const Buffer<PathArc> paths(backend, cells.batch * capacity);
  const Buffer<int32_t> lengths(backend, cells.batch);
  SweepArgs args = ArgsFor(job, totals);
  args.paths = paths.get();
  args.path_lengths = lengths.get();
  args.path_costs = totals.as<double>() + cells.batch;
  job.kernels().Sweep(args);
  backend.Synchronize();

  const auto host_totals = ToVector<double>(backend, totals);
  const auto host_paths = Fetch(backend, paths.get(), cells.batch * capacity);
  const auto host_lengths = Fetch(backend, lengths.get(), cells.batch);
  const auto labels = Fetch(backend, cells.labels, int64_t{cells.batch} * cells.positions);
  std::vector<Alignment> alignments;
  for (int64_t b = 0; b < cells.batch; ++b) {
    const auto path = std::span(host_paths).subspan(b * capacity, host_lengths[b]);
    alignments.push_back({.cost = host_totals[cells.batch + b],
                          .loss = host_totals[b],
                          .arcs = Decode(job, path, labels.data() + b * cells.positions)});
  }
  return alignments;
}

}  // namespace treadle
