// The lattice, built directly from a topology.
#include <algorithm>

#include "treadle/base/check.h"
#include "treadle/schema/schemas.h"
#include "treadle/schema/unrolled.h"

namespace treadle {
namespace {

// How many cells of a `frames` by `positions` grid come before (t, u) in diagonal order.
int64_t DiagonalNumber(int64_t t, int64_t u, int64_t positions, int64_t frames) {
  const auto triangle = [](int64_t side) { return side > 0 ? side * (side + 1) / 2 : 0; };
  const int64_t diagonal = t + u;
  // The cells of a quadrant below the diagonal, less those past either edge.
  const int64_t below =
      triangle(diagonal) - triangle(diagonal - positions) - triangle(diagonal - frames);
  return below + u - std::max<int64_t>(0, diagonal - frames + 1);
}

class GridBuilder {
 public:
  GridBuilder(const Topology& topology, const Vocabulary& vocabulary,
              std::span<const int32_t> labels, int frames)
      : topology_(topology),
        unrolled_(topology, vocabulary, labels),
        labels_(static_cast<int>(labels.size())),
        frames_(frames),
        order_(StateOrder(topology)),
        ranks_(order_.size()) {
    CheckGraphFrames("lattice", frames, std::ssize(order_) * (labels_ + 1));
    // Nothing reaches the states of cell (0, 0) that come before the start. They get no number.
    const auto start = std::find(order_.begin(), order_.end(), topology.start);
    for (auto at = order_.begin(); at != order_.end(); ++at) {
      ranks_[*at] = static_cast<int>(at - start);
    }
  }

  Graph Build() && {
    graph_.states = Number(frames_, labels_, order_.back()) + 2;
    graph_.arcs.reserve(Count());
    for (int diagonal = 0; diagonal < frames_ + labels_; ++diagonal) {
      for (int u = std::max(0, diagonal - frames_ + 1); u <= std::min(diagonal, labels_); ++u) {
        for (const int state : order_) AddArcs(diagonal - u, u, state);
      }
    }
    for (const int state : order_) {
      if (!Ends(state)) continue;
      graph_.arcs.push_back(Terminal(Number(frames_, labels_, state), graph_.states - 1));
    }
    return std::move(graph_);
  }

  // At least as many as there are arcs. Throws if that passes the limit.
  int64_t Count() const {
    int64_t arcs = std::ssize(order_);
    for (int u = 0; u <= labels_; ++u) {
      for (const int state : order_) {
        for (const PlacedStep& move : unrolled_.Moves(u, state)) {
          const Step& step = topology_.steps[move.step];
          arcs += CountArcs(step, WhenAt(step, u), frames_);
          CheckGraphSize("lattice", arcs, "arcs");
        }
      }
    }
    return arcs;
  }

 private:
  bool Ends(int state) const {
    return topology_.states[state].final && unrolled_.Reached(labels_, state);
  }

  int32_t Number(int t, int u, int state) const {
    const int64_t cell = t == frames_ ? int64_t{frames_} * (labels_ + 1)
                                      : DiagonalNumber(t, u, labels_ + 1, frames_);
    return static_cast<int32_t>(cell * std::ssize(order_) + ranks_[state]);
  }

  // The step's conditions at position `u`, and that it lands on frame T only to end a path.
  uint32_t WhenAt(const Step& step, int u) const {
    return u + step.advance == labels_ && Ends(step.to) ? step.when : step.when | kNotToEnd;
  }

  void AddArcs(int t, int u, int state) {
    const int32_t source = Number(t, u, state);
    if (source < 0) return;
    for (const auto [index, symbol] : unrolled_.Moves(u, state)) {
      const Step& step = topology_.steps[index];
      const Span lengths = LengthsOf(step, WhenAt(step, u), t, frames_);
      for (int length = lengths.begin; length < lengths.end; ++length) {
        graph_.arcs.push_back({source, Number(t + length, u + step.advance, step.to), symbol, t, u,
                               index, step.weight});
      }
    }
  }

  const Topology& topology_;
  Unrolled unrolled_;
  int labels_;
  int frames_;
  std::vector<int> order_;
  std::vector<int> ranks_;  // Each state's place in `order_`, counted from the start state.
  Graph graph_;
};

}  // namespace

Graph Grid(const Topology& topology, const Vocabulary& vocabulary, std::span<const int32_t> labels,
           int frames) {
  return GridBuilder(topology, vocabulary, labels, frames).Build();
}

void CheckGridSize(const Topology& topology, const Vocabulary& vocabulary,
                   std::span<const int32_t> labels, int frames) {
  GridBuilder(topology, vocabulary, labels, frames).Count();
}

int64_t RelabelState(int64_t state, int positions, int frames) {
  if (state < 0 || positions < 1 || frames < 1) {
    Fail("there is no state {} in a grid of {} positions and {} frames", state, positions, frames);
  }
  if (state >= int64_t{positions} * frames) return state;
  return DiagonalNumber(state / positions, state % positions, positions, frames);
}

}  // namespace treadle
