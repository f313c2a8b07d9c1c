#include <numeric>

#include "treadle/base/check.h"
#include "treadle/base/parallel.h"
#include "treadle/loss/graphs.h"
#include "treadle/loss/lattice_batch.h"

namespace treadle {
namespace {

// Sums of one element each: sum i is element i, until the caller says otherwise.
Sums Singles(int64_t count) {
  Sums singles{.first = std::vector<int64_t>(count + 1)};
  std::iota(singles.first.begin(), singles.first.end(), 0);
  singles.indices.assign(singles.first.begin(), singles.first.end() - 1);
  return singles;
}

// For each sorted arc, its index among the caller's arcs.
std::vector<int64_t> CallersIndices(std::span<const Graph> graphs,
                                    std::span<const GraphOrder> orders) {
  std::vector<int64_t> indices;
  int64_t first = 0;
  for (size_t b = 0; b < graphs.size(); first += std::ssize(graphs[b++].arcs)) {
    for (const int32_t arc : orders[b].arcs) indices.push_back(first + arc);
  }
  return indices;
}

}  // namespace

GraphScores ScoreGraphs(Backend& backend, std::span<const Graph> graphs,
                        const ScoreOptions& options) {
  const int64_t all_arcs = CountArcs(graphs);
  const TensorView& given = options.weights;
  Require(!given.defined() || (given.shape == Shape{all_arcs} && IsFloat(given.dtype)),
          "weights is {} {}; expected one floating-point number for each of the {} arcs",
          NameOf(given.dtype), ToString(given.shape), all_arcs);

  std::vector<GraphOrder> orders(graphs.size());
  ParallelFor(std::ssize(graphs), [&](int64_t b, int /*thread*/) {
    orders[b] = TopologicalOrder(graphs[b], fmt::format("graph {}", b));
  });
  const LatticeBatch batch(backend, graphs, orders);
  const Shape arcs = {batch.arcs()};

  Tensor weights;
  if (given.defined()) {
    weights = Empty(backend, arcs, DType::kFloat64);
    Sums gather = Singles(batch.arcs());
    gather.indices = CallersIndices(graphs, orders);
    std::move(gather).Sum(backend, weights, Place(backend, given, given.dtype));
  }
  const Tensor own = HostTensor(given.defined() ? Shape{0} : arcs, DType::kFloat64);
  if (!given.defined()) {
    ParallelFor(std::ssize(graphs), [&](int64_t b, int /*thread*/) {
      double* weight = own.as<double>() + batch.first_arc(b);
      for (const int32_t arc : orders[b].arcs) *weight++ = graphs[b].arcs[arc].weight;
    });
    weights = Place(backend, own, DType::kFloat64);
  }

  GraphScores scores{.totals = Empty(backend, {std::ssize(graphs)}, DType::kFloat64)};
  const Tensor sorted = options.posteriors ? Empty(backend, arcs, DType::kFloat64) : Tensor{};
  batch.Sweep(weights.as<double>(), options.tropical, scores.totals.as<double>(),
              sorted.as<double>());
  if (options.posteriors) {
    scores.posteriors = Zeros(backend, {all_arcs}, DType::kFloat64);
    Sums scatter = Singles(batch.arcs());
    scatter.places = CallersIndices(graphs, orders);
    std::move(scatter).Sum(backend, scores.posteriors, sorted);
  }
  return scores;
}

}  // namespace treadle
