// The sweep's working memory on a GPU.
//
// It is kernels/trellis.h with one change: position u lies at place u mod pitch of its level. A
// step's two ends are then a fixed distance apart on every level, whatever the band. Every place
// has a weight for every step, log zero where there is no arc. So the sweep itself, whose levels
// follow one another, has no bounds or conditions to work out: all that is done beforehand, in
// parallel.
#pragma once

#include "cuda/launch.cuh"
#include "treadle/backend/loss_kernels.h"

namespace treadle::cuda {

enum Pass : int { kAlpha, kBeta, kBest };

/// Utterances that are swept together. Each has `places` numbers per state and per step.
struct SweepGroup {
  SweepArgs args;
  int first = 0;
  int count = 0;
  int passes = 0;
  int64_t places = 0;
  void* weights = nullptr;
  double* values = nullptr;  ///< For each utterance, those of each pass.
  double* totals = nullptr;
};

template <class Real>
struct WrappedTrellis {
  const Schedule* schedule;
  int b;
  Utterance utterance;
  int levels;  ///< None for a bad utterance.
  int pitch;
  Real* weights;  ///< [levels, steps, pitch], by the cell that the arc leaves.
  double* alpha;  ///< [levels, states, pitch]
  double* beta;
  double* best;

  __device__ WrappedTrellis(const SweepGroup& group, unsigned member)
      : schedule(&group.args.schedule),
        b(group.first + static_cast<int>(member)),
        utterance(group.args.cells.utterances[b]),
        levels(utterance.frames > 0 ? utterance.frames + utterance.labels + 1 : 0),
        pitch(Larger(
            Smaller(Smaller(utterance.frames, utterance.labels + 1), group.args.cells.width), 1)),
        weights(static_cast<Real*>(group.weights) + member * group.places * schedule->step_count),
        alpha(group.values + member * group.places * schedule->state_count * group.passes),
        beta(alpha + group.places * schedule->state_count),
        best(beta + group.places * schedule->state_count) {}

  __device__ double* ValuesOf(Pass pass) const { return alpha + (beta - alpha) * pass; }
  __device__ int last_level() const { return levels - 1; }
  __device__ int end_place() const { return utterance.labels % pitch; }

  /// The place `by` positions on, for `by` from -1 to 1.
  __device__ int Beside(int place, int by) const {
    place += by;
    return place < 0 ? pitch - 1 : (place == pitch ? 0 : place);
  }

  /// The position at a place, or -1.
  __device__ int PositionAt(const Cells& cells, int level, int place) const {
    const Span span = LevelSpan(cells, b, level);
    const int offset = place - span.begin % pitch;
    const int u = span.begin + (offset < 0 ? offset + pitch : offset);
    return u < span.end ? u : -1;
  }

  __device__ int64_t StateAt(int level, int state, int place) const {
    return int64_t{level * schedule->state_count + state} * pitch + place;
  }
  __device__ int64_t ArcAt(int level, int step, int place) const {
    return (int64_t{level} * schedule->step_count + step) * pitch + place;
  }

  /// The rest are as in Trellis, with places for positions.
  __device__ double Entering(const double* values, int level, int step, int place) const {
    const ScheduledStep& scheduled = schedule->steps[step];
    level -= scheduled.rise();
    if (level < 0) return kLogZero;
    place = Beside(place, -scheduled.advance);
    return values[StateAt(level, scheduled.from, place)] + weights[ArcAt(level, step, place)];
  }

  __device__ double Leaving(int level, int step, int place) const {
    const ScheduledStep& scheduled = schedule->steps[step];
    if (level + scheduled.rise() >= levels) return kLogZero;
    return beta[StateAt(level + scheduled.rise(), scheduled.to, Beside(place, scheduled.advance))] +
           weights[ArcAt(level, step, place)];
  }

  __device__ Real Occupancy(int level, int step, int place, double total) const {
    const double paths =
        alpha[StateAt(level, schedule->steps[step].from, place)] + Leaving(level, step, place);
    return paths == kLogZero || total == kLogZero ? 0 : std::exp(static_cast<Real>(paths - total));
  }

  /// Whether the pass's paths begin at this state and place of its first level.
  __device__ bool Begins(Pass pass, int state, int place) const {
    if (pass == kBeta) return schedule->IsFinal(state) && place == end_place();
    return state == schedule->start && place == 0;
  }
};

}  // namespace treadle::cuda
