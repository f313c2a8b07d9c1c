// What the schemas and the grid share: a topology's steps along a transcript, and along time.
// Not installed.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "treadle/base/check.h"
#include "treadle/schema/graph.h"
#include "treadle/schema/symbols.h"

namespace treadle {

/// A step at one position, with its symbol there.
struct PlacedStep {
  int step;
  int32_t symbol;
};

/// A topology laid along one transcript: what leaves each (position, state) that can be reached.
class Unrolled {
 public:
  Unrolled(const Topology& topology, const Vocabulary& vocabulary, std::span<const int32_t> labels)
      : states_(std::ssize(topology.states)),
        moves_((labels.size() + 1) * states_),
        reached_(moves_.size()) {
    Validate(topology);
    const int count = static_cast<int>(labels.size());
    for (int u = 0; u < count; ++u) {
      if (IsLabel(vocabulary, labels[u])) continue;
      Fail("target {} at position {} is not a label: the tokens are 0 to {}, and {} is the blank{}",
           labels[u], u, vocabulary.tokens - 1, vocabulary.blank,
           vocabulary.big_blanks > 0 ? ", with big blanks just below it" : "");
    }
    const Symbols symbols(topology, vocabulary);
    std::vector<std::pair<int, int>> pending = {{0, topology.start}};
    while (!pending.empty()) {
      const auto [u, state] = pending.back();
      pending.pop_back();
      if (Reached(u, state)) continue;
      reached_[Index(u, state)] = true;
      for (int index = 0; index < std::ssize(topology.steps); ++index) {
        const Step& step = topology.steps[index];
        const bool fits = step.from == state && PositionsOf(ImpliedWhen(step), count).contains(u) &&
                          LabelsAllow(step.when, labels.data(), count, u);
        const int32_t symbol = fits ? symbols.At(index, labels, u) : -1;
        if (symbol < 0) continue;
        moves_[Index(u, state)].push_back({index, symbol});
        pending.emplace_back(u + step.advance, step.to);
      }
    }
  }

  int64_t Index(int u, int state) const { return u * states_ + state; }
  bool Reached(int u, int state) const { return reached_[Index(u, state)]; }
  std::span<const PlacedStep> Moves(int u, int state) const { return moves_[Index(u, state)]; }

 private:
  int64_t states_;
  std::vector<std::vector<PlacedStep>> moves_;
  std::vector<bool> reached_;
};

/// The numbers of frames that a step may consume when it leaves frame `t`, under conditions `when`.
inline Span LengthsOf(const Step& step, uint32_t when, int t, int frames) {
  const auto fits = [&](int length) { return FramesOf(when, length, frames).contains(t); };
  if (step.frames != kAnyFrames) {
    return fits(step.frames) ? Span{step.frames, step.frames + 1} : Span{};
  }
  // Conditions tell only the two longest jumps from the rest.
  const int longest = frames - t;
  const int shorter = std::max(longest - 1, 1);
  if (!fits(shorter)) return fits(longest) ? Span{longest, longest + 1} : Span{};
  return {fits(1) ? 1 : shorter, (fits(longest) ? longest : shorter) + 1};
}

/// Exact up to kMaxArcs.
inline int64_t CountArcs(const Step& step, uint32_t when, int frames) {
  if (step.frames != kAnyFrames) return FramesOf(when, step.frames, frames).size();
  int64_t count = 0;
  for (int t = 0; t < frames && count <= kMaxArcs; ++t) {
    count += LengthsOf(step, when, t, frames).size();
  }
  return count;
}

inline void CheckGraphSize(std::string_view graph, int64_t count, std::string_view what) {
  Require(count <= kMaxArcs, "the {} would have more than 2^30 {}, which is the limit", graph,
          what);
}

inline void CheckGraphFrames(std::string_view graph, int frames, int64_t states_per_frame) {
  Require(frames >= 1, "frames is {}; expected at least 1", frames);
  CheckGraphSize(graph, frames * states_per_frame, "states and arcs");
}

inline Arc Terminal(int32_t source, int32_t final_state) {
  return {.source = source, .destination = final_state, .unit = kTerminal};
}

}  // namespace treadle
