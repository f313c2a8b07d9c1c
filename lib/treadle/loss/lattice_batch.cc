#include "treadle/loss/lattice_batch.h"

#include <numeric>

#include "treadle/base/check.h"
#include "treadle/base/parallel.h"

namespace treadle {

void Sums::Sum(Backend& backend, const TensorView& out, const TensorView& in) && {
  const int64_t count = std::ssize(first) - 1;
  if (count == 0) return;
  const bool has_base = !base.empty();
  const bool has_places = !places.empty();
  const Uploaded device_first(backend, std::move(first));
  const Uploaded device_indices(backend, std::move(indices));
  const Uploaded device_base(backend, std::move(base));
  const Uploaded device_places(backend, std::move(places));
  backend.loss().SegmentSum({.count = count,
                             .first = device_first.get(),
                             .indices = device_indices.get(),
                             .base = has_base ? device_base.get() : nullptr,
                             .in = in.data,
                             .in_dtype = in.dtype,
                             .out = out.data,
                             .out_dtype = out.dtype,
                             .places = has_places ? device_places.get() : nullptr});
}

Sums Transposed(const Sums& forward, int64_t elements) {
  Sums back{.first = std::vector<int64_t>(elements + 2),
            .indices = std::vector<int64_t>(forward.indices.size())};
  for (const int64_t element : forward.indices) ++back.first[element + 2];
  std::partial_sum(back.first.begin(), back.first.end(), back.first.begin());
  for (int64_t sum = 0; sum + 1 < std::ssize(forward.first); ++sum) {
    for (int64_t k = forward.first[sum]; k < forward.first[sum + 1]; ++k) {
      back.indices[back.first[forward.indices[k] + 1]++] = sum;
    }
  }
  back.first.pop_back();
  return back;
}

Sums ToScores(const Sums& weights, const Cells& cells, int64_t frames) {
  const int64_t elements = frames * cells.width * cells.record_size;
  Sums back = Transposed(weights, elements);
  back.places.reserve(elements);
  for (int64_t record = 0; record < elements; record += cells.record_size) {
    for (int64_t place = record; place < record + cells.slots; ++place) {
      back.first[back.places.size()] = back.first[place];
      back.places.push_back(place);
    }
  }
  back.first.resize(back.places.size());
  back.first.push_back(std::ssize(back.indices));
  return back;
}

LatticeBatch::LatticeBatch(Backend& backend, std::span<const Graph> lattices,
                           std::span<const GraphOrder> orders)
    : backend_(backend) {
  std::vector<int32_t> first_state = {0};
  for (size_t b = 0; b < lattices.size(); ++b) {
    first_arc_.push_back(arcs() + std::ssize(orders[b].arcs));
    Require(arcs() <= kMaxArcs && lattices[b].states <= kMaxArcs - states_,
            "the first {} lattices have more than 2^30 arcs or states, the limit for one batch",
            b + 1);
    first_state.push_back(states_ += lattices[b].states);
  }
  std::vector<int32_t> sources(arcs());
  std::vector<int32_t> destinations(arcs());
  ParallelFor(std::ssize(lattices), [&](int64_t b, int /*thread*/) {
    for (int64_t at = first_arc_[b]; const int32_t index : orders[b].arcs) {
      const Arc& arc = lattices[b].arcs[index];
      sources[at] = first_state[b] + orders[b].numbers[arc.source];
      destinations[at++] = first_state[b] + orders[b].numbers[arc.destination];
    }
  });
  device_first_state_ = {backend, std::move(first_state)};
  device_first_arc_ = {backend, first_arc_};
  sources_ = {backend, std::move(sources)};
  destinations_ = {backend, std::move(destinations)};
}

void LatticeBatch::Sweep(const double* weights, bool tropical, double* totals,
                         double* occupancies) const {
  const int batch = static_cast<int>(first_arc_.size()) - 1;
  if (batch == 0) return;
  backend_.loss().SweepLattices({.batch = batch,
                                 .states = states_,
                                 .arcs = arcs(),
                                 .first_state = device_first_state_.get(),
                                 .first_arc = device_first_arc_.get(),
                                 .sources = sources_.get(),
                                 .destinations = destinations_.get(),
                                 .weights = weights,
                                 .tropical = tropical,
                                 .totals = totals,
                                 .occupancies = occupancies});
}

}  // namespace treadle
