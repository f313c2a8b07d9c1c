#include "treadle/loss/graphs.h"

#include <numeric>

#include "treadle/base/check.h"
#include "treadle/base/parallel.h"
#include "treadle/loss/host_transcripts.h"
#include "treadle/loss/utterance_lattice.h"
#include "treadle/schema/schemas.h"

namespace treadle {

std::vector<Graph> BatchedGraphs(const Loss& loss, Backend& backend, const Transcripts& transcripts,
                                 int vocab_size, GraphKind kind) {
  const Vocabulary vocabulary = MakeVocabulary(loss.topology(), vocab_size, *loss.options().blank);
  const HostTranscripts host(backend, transcripts, vocabulary);
  if (!transcripts.unit_schemas.empty() || !transcripts.temporal_schemas.empty()) {
    FindSchemaReads(loss, transcripts, vocabulary, host.size());
  }
  std::vector<Graph> graphs(host.size());
  ParallelFor(host.size(), [&](int64_t b, int /*thread*/) {
    std::vector<ArcOrigin> origins;
    if (kind == GraphKind::kUnitSchema) {
      graphs[b] = UnitSchema(loss.topology(), vocabulary, host.labels(b));
    } else if (kind == GraphKind::kTemporalSchema) {
      graphs[b] = TemporalSchema(loss.topology(), vocabulary, host.frames(b));
    } else {
      graphs[b] = BuildLattice(loss, vocabulary, transcripts, static_cast<int>(b), host.labels(b),
                               host.frames(b), origins);
    }
  });
  return graphs;
}

std::vector<Graph> WeightedGraphs(const Loss& loss, Backend& backend, const Model& model,
                                  const Transcripts& transcripts, bool use_graph_weight) {
  Job job(loss, backend, model, transcripts);
  if (job.cells().batch == 0) return {};
  const Tensor records = Score(job, model);
  const JobLattices lattices(job);
  std::vector<Graph> graphs(lattices.graphs().begin(), lattices.graphs().end());
  for (int b = 0; b < job.cells().batch; ++b) {
    std::vector<int32_t> all(graphs[b].arcs.size());
    std::iota(all.begin(), all.end(), 0);
    const Tensor weights = Empty(backend, {std::ssize(all)}, DType::kFloat64);
    lattices.Weights(b, all, use_graph_weight).Sum(backend, weights, lattices.Records(b));
    for (auto arc = graphs[b].arcs.begin();
         const double weight : ToVector<double>(backend, weights)) {
      (arc++)->weight = weight;
    }
  }
  return graphs;
}

std::vector<int32_t> BatchIndices(std::span<const Graph> lattices) {
  std::vector<int32_t> indices;
  for (int32_t b = 0; const Graph& lattice : lattices) {
    indices.insert(indices.end(), lattice.arcs.size(), b++);
  }
  return indices;
}

std::vector<int64_t> LogitOffsets(std::span<const Graph> lattices, const Shape& logits,
                                  const Topology& topology, const Vocabulary& vocabulary) {
  Require((logits.rank() == 3 || logits.rank() == 4) && logits[0] == std::ssize(lattices) &&
              logits[logits.rank() - 1] == vocabulary.size,
          "logits have the shape {0}; expected [{1}, T, U + 1, {2}] or [{1}, T, {2}]",
          ToString(logits), lattices.size(), vocabulary.size);
  const int64_t rows = logits.rank() == 4 ? logits[2] : 1;
  std::vector<int64_t> offsets;
  for (int64_t b = 0; b < logits[0]; ++b) {
    for (const Arc& arc : lattices[b].arcs) {
      const int token = TokenOfSymbol(topology, vocabulary, arc.unit);
      const int row = rows == 1 ? 0 : arc.position;
      if (token >= 0 && (arc.frame < 0 || arc.frame >= logits[1] || row < 0 || row >= rows)) {
        Fail("lattice {} reads frame {} at position {}, but logits have the shape {}", b, arc.frame,
             arc.position, ToString(logits));
      }
      const int64_t first = ((b * logits[1] + arc.frame) * rows + row) * vocabulary.size;
      offsets.push_back(token >= 0 ? first + token : -1);
    }
  }
  return offsets;
}

std::vector<int64_t> LogitOffsets(std::span<const Graph> lattices, const Shape& logits) {
  const int size = logits.rank() > 0 ? static_cast<int>(logits[logits.rank() - 1]) : 0;
  return LogitOffsets(lattices, logits, Topology{}, {.size = size, .tokens = size});
}

}  // namespace treadle
