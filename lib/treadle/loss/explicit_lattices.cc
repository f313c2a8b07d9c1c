#include "treadle/loss/explicit_lattices.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "treadle/base/parallel.h"
#include "treadle/loss/utterance_lattice.h"
#include "treadle/schema/schemas.h"
#include "treadle/schema/symbols.h"

namespace treadle {
namespace {

void Store(Backend& backend, const TensorView& to, const std::vector<double>& host) {
  if (host.empty()) return;
  backend.Copy(to, Place(backend, ViewOf(host.data(), to.shape), DType::kFloat64));
}

struct Swept {
  std::vector<double> totals;
  Tensor occupancies;  // Of the sorted arcs, if they were asked for.
};

// A job's lattices, sorted, and weighted by the scores in its records.
class WeightedLattices {
 public:
  WeightedLattices(const Job& job, bool will_save)
      : job_(job),
        backend_(job.backend()),
        lattices_(job),
        orders_(job.cells().batch),
        to_scores_(orders_.size()) {
    std::vector<Sums> weights(orders_.size());
    ParallelFor(batch_size(), [&](int64_t index, int /*thread*/) {
      const int b = static_cast<int>(index);
      orders_[b] = TopologicalOrder(lattices_.graphs()[b]);
      weights[b] = lattices_.Weights(b, orders_[b].arcs, /*use_graph_weight=*/true);
      if (will_save) to_scores_[b] = ToScores(weights[b], cells(), cells().utterances[b].frames);
    });
    batch_.emplace(backend_, lattices_.graphs(), orders_);
    weights_ = Empty(backend_, {batch_->arcs()}, DType::kFloat64);
    for (int b = 0; b < batch_size(); ++b) {
      std::move(weights[b]).Sum(backend_, ArcsOf(weights_, b), lattices_.Records(b));
    }
  }

  Swept Sweep(bool tropical, bool occupancies) const {
    const Tensor totals = Empty(backend_, {batch_size()}, DType::kFloat64);
    Swept swept;
    if (occupancies) swept.occupancies = Empty(backend_, weights_.shape, DType::kFloat64);
    batch_->Sweep(weights_.as<double>(), tropical, totals.as<double>(),
                  swept.occupancies.as<double>());
    swept.totals = ToVector<double>(backend_, totals);
    return swept;
  }

  // Replaces the records' scores by their occupancies.
  void Save(const TensorView& occupancies) {
    for (int b = 0; b < batch_size(); ++b) {
      std::move(to_scores_[b]).Sum(backend_, lattices_.Records(b), ArcsOf(occupancies, b));
    }
  }

  void WriteStepOccupancies(const TensorView& occupancies, const TensorView& out) const {
    const Symbols symbols(job_.loss().topology(), job_.rules().vocabulary);
    const int64_t steps = out.shape[3];
    const int64_t size = out.elements() / batch_size();
    for (int b = 0; b < batch_size(); ++b) {
      Sums cell_of_arc;
      for (const int32_t index : orders_[b].arcs) {
        const Arc& arc = lattices_.graphs()[b].arcs[index];
        const int step = job_.schema_reads() ? symbols.StepOf(arc.unit) : arc.step;
        if (step >= 0 && lattices_.HasCell(b, arc)) {
          const int64_t cell = cells().IndexOf({b, arc.frame, arc.position});
          cell_of_arc.indices.push_back(cell * steps + step - b * size);
        }
        cell_of_arc.first.push_back(std::ssize(cell_of_arc.indices));
      }
      Transposed(cell_of_arc, size).Sum(backend_, out.Slice(0, b, b + 1), ArcsOf(occupancies, b));
    }
  }

  // The derivative of the loss by a schema arc's weight is minus the occupancy of all its copies.
  void WriteWeightGradient(const TensorView& occupancies, std::span<const Graph> schemas,
                           int32_t ArcOrigin::*side, const TensorView& out) const {
    if (!out.defined() || schemas.empty()) return;
    const std::vector<double> host = ToVector<double>(backend_, occupancies);
    std::vector<double> gradient(out.elements());
    int64_t first = 0;
    for (int b = 0; b < batch_size(); first += std::ssize(schemas[b++].arcs)) {
      for (int64_t at = batch_->first_arc(b); const int32_t index : orders_[b].arcs) {
        const int32_t origin = lattices_.origins(b)[index].*side;
        if (origin >= 0) gradient[first + origin] -= host[at];
        ++at;
      }
    }
    Store(backend_, out, gradient);
  }

  // `best` and `occupancies` are those of the whole batch.
  std::vector<AlignedArc> Path(int b, std::span<const double> best,
                               std::span<const double> occupancies) const {
    const std::vector<int32_t>& sorted = orders_[b].arcs;
    const Graph& lattice = lattices_.graphs()[b];
    best = best.subspan(batch_->first_arc(b));
    occupancies = occupancies.subspan(batch_->first_arc(b));
    std::vector<AlignedArc> path;
    int next_frame = cells().utterances[b].frames;
    for (int64_t k = std::ssize(sorted) - 1; k >= 0; --k) {
      const Arc& arc = lattice.arcs[sorted[k]];
      if (best[k] == 0 || arc.unit == kTerminal || arc.frame < 0) continue;
      AlignedArc& aligned = path.emplace_back(Describe(b, sorted[k]));
      aligned.frames = std::max(std::exchange(next_frame, arc.frame) - arc.frame, 0);
      aligned.confidence = aligned.emits ? 0 : static_cast<float>(occupancies[k]);
    }
    std::reverse(path.begin(), path.end());

    // A label's confidence counts every arc that emits it from the same cell.
    for (int64_t k = 0; k < std::ssize(sorted); ++k) {
      const Arc& arc = lattice.arcs[sorted[k]];
      if (arc.unit < 0 || occupancies[k] == 0) continue;
      auto at = std::partition_point(path.begin(), path.end(),
                                     [&](const AlignedArc& on) { return on.frame < arc.frame; });
      for (; at != path.end() && at->frame == arc.frame; ++at) {
        if (!at->emits || at->position != arc.position) continue;
        const AlignedArc other = Describe(b, sorted[k]);
        if (!other.emits || other.unit != at->unit) continue;
        at->confidence = std::min(at->confidence + static_cast<float>(occupancies[k]), 1.0F);
      }
    }
    return path;
  }

 private:
  const Cells& cells() const { return lattices_.cells(); }
  int batch_size() const { return cells().batch; }
  TensorView ArcsOf(const TensorView& all, int b) const {
    return all.Slice(0, batch_->first_arc(b), batch_->first_arc(b + 1));
  }

  // All but its frames and its confidence.
  AlignedArc Describe(int b, int32_t index) const {
    const Arc& arc = lattices_.graphs()[b].arcs[index];
    const Topology& topology = job_.loss().topology();
    const Vocabulary& vocabulary = job_.rules().vocabulary;
    AlignedArc aligned{.frame = arc.frame,
                       .position = arc.position,
                       .unit = TokenOfSymbol(topology, vocabulary, arc.unit)};
    if (!job_.schema_reads()) {
      aligned.step = arc.step;
      aligned.advances = topology.steps[arc.step].advance > 0;
      aligned.emits = topology.steps[arc.step].emits();
      if (aligned.advances) aligned.unit = cells().LabelsOf(b)[arc.position];
    } else if (IsLabel(vocabulary, aligned.unit)) {
      // A loop repeats a label, as in CTC, and does not emit another.
      const Graph& schema = job_.transcripts().unit_schemas[b];
      const Arc& origin = schema.arcs[lattices_.origins(b)[index].unit_arc];
      aligned.advances = aligned.emits = origin.source != origin.destination;
    }
    return aligned;
  }

  const Job& job_;
  Backend& backend_;
  JobLattices lattices_;
  std::vector<GraphOrder> orders_;
  std::vector<Sums> to_scores_;
  std::optional<LatticeBatch> batch_;
  Tensor weights_;
};

}  // namespace

void SweepExplicit(const Job& job, const LossOutputs& outputs) {
  WeightedLattices lattices(job, outputs.saved.defined());
  auto [losses, occupancies] = lattices.Sweep(
      /*tropical=*/false, outputs.saved.defined() || outputs.occupancies.defined() ||
                              outputs.unit_weight_gradient.defined() ||
                              outputs.temporal_weight_gradient.defined());
  for (double& total : losses) total = LossOf(total, job.loss().options().zero_infinity);
  Store(job.backend(), outputs.losses, losses);
  if (outputs.saved.defined()) lattices.Save(occupancies);
  if (outputs.occupancies.defined())
    lattices.WriteStepOccupancies(occupancies, outputs.occupancies);
  lattices.WriteWeightGradient(occupancies, job.transcripts().unit_schemas, &ArcOrigin::unit_arc,
                               outputs.unit_weight_gradient);
  lattices.WriteWeightGradient(occupancies, job.transcripts().temporal_schemas,
                               &ArcOrigin::temporal_arc, outputs.temporal_weight_gradient);
}

std::vector<Alignment> AlignExplicit(const Job& job) {
  const WeightedLattices lattices(job, /*will_save=*/false);
  const Swept all = lattices.Sweep(/*tropical=*/false, /*occupancies=*/true);
  const Swept best = lattices.Sweep(/*tropical=*/true, /*occupancies=*/true);
  const std::vector<double> occupancies = ToVector<double>(job.backend(), all.occupancies);
  const std::vector<double> marks = ToVector<double>(job.backend(), best.occupancies);
  std::vector<Alignment> alignments(job.cells().batch);
  ParallelFor(std::ssize(alignments), [&](int64_t b, int /*thread*/) {
    alignments[b] = {.cost = LossOf(best.totals[b], /*zero_infinity=*/false),
                     .loss = LossOf(all.totals[b], job.loss().options().zero_infinity),
                     .arcs = lattices.Path(static_cast<int>(b), marks, occupancies)};
  });
  return alignments;
}

}  // namespace treadle
