#include "treadle/loss/utterance_lattice.h"

#include <fmt/format.h>

#include "treadle/base/check.h"
#include "treadle/base/parallel.h"
#include "treadle/schema/schemas.h"
#include "treadle/schema/symbols.h"

namespace treadle {
namespace {

void CheckFrames(const Graph& temporal, const Topology& topology, const Vocabulary& vocabulary,
                 int b, int frames) {
  for (const Arc& arc : temporal.arcs) {
    if (Span{0, frames}.contains(arc.frame) || TokenOfSymbol(topology, vocabulary, arc.unit) < 0) {
      continue;
    }
    Fail("temporal schema {}: the arc {} -> {} reads frame {}, but the frames are 0 to {}", b,
         arc.source, arc.destination, arc.frame, frames - 1);
  }
}

// An arc that nothing can match would be dropped without a word.
void CheckUnits(const Graph& unit, const Topology& topology, const Vocabulary& vocabulary, int b) {
  const int32_t symbols = Symbols(topology, vocabulary).size();
  for (const Arc& arc : unit.arcs) {
    if (arc.unit < symbols) continue;
    Fail(
        "unit schema {}: the arc {} -> {} has the unit {}, which the topology's temporal schema "
        "lacks; give the topology that it was made for, or a temporal schema",
        b, arc.source, arc.destination, arc.unit);
  }
}

void CheckAcyclic(const Graph& lattice, std::span<const ArcOrigin> origins, const Graph& unit,
                  const Graph& temporal, int b) {
  const std::vector<int32_t> cycle = FindCycle(lattice);
  if (cycle.empty()) return;
  std::vector<std::string> walks;
  const auto describe = [&](const char* name, const Graph& schema, int32_t ArcOrigin::*side) {
    std::vector<int32_t> states;
    for (const int32_t arc : cycle) {
      if (origins[arc].*side >= 0) states.push_back(schema.arcs[origins[arc].*side].source);
    }
    if (states.empty()) return;
    walks.push_back(fmt::format("states {} -> {} of the {} schema", fmt::join(states, " -> "),
                                states[0], name));
  };
  describe("unit", unit, &ArcOrigin::unit_arc);
  describe("temporal", temporal, &ArcOrigin::temporal_arc);
  Fail("utterance {} has a cycle that consumes no frame, through {}", b, fmt::join(walks, " and "));
}

}  // namespace

Graph BuildLattice(const Loss& loss, const Vocabulary& vocabulary, const Transcripts& transcripts,
                   int b, std::span<const int32_t> labels, int frames,
                   std::vector<ArcOrigin>& origins) {
  const Topology& topology = loss.topology();
  const bool own_unit = !transcripts.unit_schemas.empty();
  const bool own_temporal = !transcripts.temporal_schemas.empty();
  if (!own_unit && loss.options().build == Build::kGrid) {
    return Grid(topology, vocabulary, labels, frames);
  }
  // Composing checks too, but the temporal schema alone can take all the memory.
  if (!own_unit) CheckGridSize(topology, vocabulary, labels, frames);
  const Graph made_unit = own_unit ? Graph{} : UnitSchema(topology, vocabulary, labels);
  const Graph& unit = own_unit ? transcripts.unit_schemas[b] : made_unit;
  if (own_unit && !own_temporal) CheckUnits(unit, topology, vocabulary, b);
  const Graph made_temporal =
      own_temporal ? Graph{} : TemporalSchema(topology, vocabulary, frames, unit);
  const Graph& temporal = own_temporal ? transcripts.temporal_schemas[b] : made_temporal;
  if (own_temporal) CheckFrames(temporal, topology, vocabulary, b, frames);
  Graph lattice = Compose(unit, temporal, loss.options().connect, &origins);
  if (own_unit) CheckAcyclic(lattice, origins, unit, temporal, b);
  return lattice;
}

JobLattices::JobLattices(const Job& job)
    : job_(job), cells_(job.cells()), graphs_(cells_.batch), origins_(cells_.batch) {
  Backend& backend = job.backend();
  backend.Synchronize();
  const int64_t batch = cells_.batch;
  utterances_ = Fetch(backend, cells_.utterances, batch);
  labels_ = Fetch(backend, cells_.labels, batch * cells_.positions);
  cells_.utterances = utterances_.data();
  cells_.labels = labels_.data();
  if (cells_.band != nullptr) {
    band_ = Fetch(backend, cells_.band, batch * cells_.frames);
    cells_.band = band_.data();
  }
  cells_.columns = nullptr;
  cells_.records = nullptr;

  const Schedule& schedule = job.loss().schedule();
  for (const ScheduledStep& step : std::span(schedule.steps, schedule.step_count)) {
    if (step.origin == std::ssize(steps_)) steps_.push_back(&step);
  }
  ParallelFor(batch, [&](int64_t index, int /*thread*/) {
    const int b = static_cast<int>(index);
    graphs_[b] = BuildLattice(job.loss(), job.rules().vocabulary, job.transcripts(), b,
                              std::span(cells_.LabelsOf(b), utterances_[b].labels),
                              utterances_[b].frames, origins_[b]);
  });
}

bool JobLattices::HasCell(int b, const Arc& arc) const {
  return Span{0, utterances_[b].frames}.contains(arc.frame) &&
         cells_.PositionsAt(b, arc.frame).contains(arc.position);
}

bool JobLattices::AddReads(int b, int32_t index, std::vector<int64_t>& places) const {
  const Arc& arc = graphs_[b].arcs[index];
  if (arc.unit < 0) return true;
  const auto add = [&](int position, int slot) {
    const Span kept = cells_.PositionsAt(b, arc.frame);
    if (!kept.contains(position)) return false;
    const int64_t cell = int64_t{arc.frame} * cells_.width + position - kept.begin;
    places.push_back(cell * cells_.record_size + slot);
    return true;
  };
  if (job_.schema_reads()) {
    const SchemaReads::Read& read = job_.schema_reads()->arcs[b][origins_[b][index].unit_arc];
    if (read.token >= 0) return add(read.position, read.slot);
    return cells_.band == nullptr || arc.frame < 0 || arc.position < 0 || HasCell(b, arc);
  }
  const ScheduledStep& step = *steps_[arc.step];
  bool inside = HasCell(b, arc);
  for (int read = 0; inside && read < step.reads; ++read) {
    inside = add(arc.position + step.ahead[read], step.slot[read]);
  }
  return inside;
}

Sums JobLattices::Weights(int b, std::span<const int32_t> arcs, bool use_graph_weight) const {
  Sums sums;
  sums.first.reserve(arcs.size() + 1);
  sums.indices.reserve(arcs.size());
  sums.base.reserve(arcs.size());
  for (const int32_t index : arcs) {
    const double own = use_graph_weight ? graphs_[b].arcs[index].weight : 0;
    sums.base.push_back(AddReads(b, index, sums.indices) ? own : kLogZero);
    sums.first.push_back(std::ssize(sums.indices));
  }
  return sums;
}

TensorView JobLattices::Records(int b) const {
  const int64_t size = int64_t{cells_.frames} * cells_.width * cells_.record_size;
  const TensorView all{job_.cells().records, cells_.real, job_.backend().device(),
                       Shape{cells_.batch * size}, Shape{1}};
  return all.Slice(0, b * size, (b + 1) * size);
}

}  // namespace treadle
