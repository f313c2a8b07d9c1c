// The sweep's working memory for one utterance, and the update of one cell.
//
// Level d holds the cells with t + u = d, in order of u, so that neighbouring lanes or threads
// touch neighbouring memory. The last level, T + U, has the one cell (T, U), where paths end.
#pragma once

#include "treadle/kernels/cells.h"
#include "treadle/kernels/semiring.h"
#include "treadle/schema/schedule.h"

namespace treadle {

/// One arc of a best path, as the sweep records it: the path is stored from its end to its start.
struct PathArc {
  int32_t step;  ///< In the schedule.
  int32_t frame;
  int32_t position;
  /// For a step that emits, of all the steps that emit from this cell. For one that continues a
  /// jump, its share of the jumps that got this far.
  float occupancy;
};

/// The most cells on one level of any utterance.
TREADLE_HD int LevelWidth(const Cells& cells) { return Smaller(cells.frames, cells.width); }

/// The most levels of any utterance.
TREADLE_HD int MaxLevels(const Cells& cells) { return cells.frames + cells.positions; }

/// The positions of the cells on a level of utterance `b`.
TREADLE_HD Span LevelSpan(const Cells& cells, int b, int level) {
  const Utterance& utterance = cells.utterances[b];
  if (level == utterance.frames + utterance.labels) return {utterance.labels, utterance.labels + 1};
  if (cells.band == nullptr) {
    return Span{level - utterance.frames + 1, level + 1} & Span{0, utterance.labels + 1};
  }
  // Both t + begin and t + end rise with t, so the level's frames are found by bisection.
  const auto first_past_level = [&](int Span::*side) {
    Span range{0, utterance.frames};
    while (range.size() > 0) {
      const int t = range.begin + range.size() / 2;
      range =
          t + cells.PositionsAt(b, t).*side > level ? Span{range.begin, t} : Span{t + 1, range.end};
    }
    return range.begin;
  };
  return {level - first_past_level(&Span::begin) + 1, level - first_past_level(&Span::end) + 1};
}

/// The positions on `level` that a step may leave, by its conditions on frames and positions.
TREADLE_HD Span StepSpan(const ScheduledStep& step, const Utterance& utterance, int level) {
  const Span frames = FramesOf(step.when, step.frames, utterance.frames);
  return PositionsOf(step.when, utterance.labels) &
         Span{level - frames.end + 1, level - frames.begin + 1};
}

/// The score of the arc by which `step` leaves `cell`, which is within its StepSpan().
template <class Real>
TREADLE_HD Real ArcWeight(const Cells& cells, const ScheduledStep& step, Cell cell) {
  constexpr auto kAbsent = static_cast<Real>(kLogZero);
  if (!LabelsAllow(step.when, cells.LabelsOf(cell.b), cells.utterances[cell.b].labels, cell.u)) {
    return kAbsent;
  }
  const Real* record = cells.RecordOf<Real>(cell);
  auto weight = static_cast<Real>(step.weight);
  for (int read = 0; read < step.reads; ++read) {
    if (step.ahead[read] > 0 && cell.u + 1 >= cells.PositionsAt(cell.b, cell.t).end) return kAbsent;
    weight += record[step.ahead[read] * cells.record_size + step.slot[read]];
  }
  return weight;
}

/// `Real` is the type of the records.
template <class Real>
struct Trellis {
  const Schedule* schedule;
  Utterance utterance;
  int pitch;    ///< At least the widest level.
  Span* spans;  ///< [levels]: LevelSpan() of each.
  /// [levels, steps, pitch], by the cell that the arc leaves. Set where Arcs() says.
  Real* weights;
  double* alpha;  ///< [levels, states, pitch]: the sum over paths from the start.
  double* beta;   ///< Likewise, to the end.
  double* best;   ///< Like alpha, in the tropical semiring.

  TREADLE_HD int last_level() const { return utterance.frames + utterance.labels; }

  TREADLE_HD int64_t StateAt(int level, int state, int u) const {
    return (int64_t{level} * schedule->state_count + state) * pitch + u - spans[level].begin;
  }
  TREADLE_HD int64_t ArcAt(int level, int step, int u) const {
    return (int64_t{level} * schedule->step_count + step) * pitch + u - spans[level].begin;
  }

  /// The positions on `level`, which may be any number, where `step` has a cell at both ends.
  TREADLE_HD Span Arcs(int level, int step) const {
    const ScheduledStep& scheduled = schedule->steps[step];
    if (level < 0 || level + scheduled.rise() > last_level()) return {};
    return StepSpan(scheduled, utterance, level) & spans[level] &
           spans[level + scheduled.rise()].Shifted(-scheduled.advance);
  }

  /// The score of the paths in `values` that enter position `u` of `level` by `step`.
  TREADLE_HD double Entering(const double* values, int level, int step, int u) const {
    const ScheduledStep& scheduled = schedule->steps[step];
    level -= scheduled.rise();
    u -= scheduled.advance;
    if (!Arcs(level, step).contains(u)) return kLogZero;
    return values[StateAt(level, scheduled.from, u)] + weights[ArcAt(level, step, u)];
  }

  /// The score of the paths to the end that leave position `u` of `level` by `step`.
  TREADLE_HD double Leaving(int level, int step, int u) const {
    const ScheduledStep& scheduled = schedule->steps[step];
    if (!Arcs(level, step).contains(u)) return kLogZero;
    return beta[StateAt(level + scheduled.rise(), scheduled.to, u + scheduled.advance)] +
           weights[ArcAt(level, step, u)];
  }

  /// The sum over whole paths, once `values` has been swept forward.
  template <class Semiring>
  TREADLE_HD double Total(const double* values) const {
    double total = kLogZero;
    for (int state = 0; state < schedule->state_count; ++state) {
      if (!schedule->IsFinal(state)) continue;
      total = Semiring::Plus(total, values[StateAt(last_level(), state, utterance.labels)]);
    }
    return total;
  }

  /// The share of all paths that take the arc. With no path at all it is 0.
  TREADLE_HD Real Occupancy(int level, int step, int u, double total) const {
    if (total == kLogZero || !Arcs(level, step).contains(u)) return 0;
    const double before = alpha[StateAt(level, schedule->steps[step].from, u)];
    return std::exp(static_cast<Real>(before + Leaving(level, step, u) - total));
  }
};

/// The most arcs that a path of any utterance has.
TREADLE_HD int64_t MaxPathArcs(const Cells& cells, const Schedule& schedule) {
  return int64_t{MaxLevels(cells)} * schedule.state_count;
}

/// The state that a best path ends in, at position `u` of the last level. `best` is finite.
template <class AnyTrellis>
TREADLE_HD int BestFinalState(const AnyTrellis& trellis, int u, double best) {
  int state = 0;
  while (!trellis.schedule->IsFinal(state) ||
         trellis.best[trellis.StateAt(trellis.last_level(), state, u)] < best - kTieTolerance) {
    ++state;
  }
  return state;
}

/// PathArc::occupancy, for the arc by which `step` leaves position `u` of `level`.
template <class Real, class AnyTrellis>
TREADLE_HD float PathOccupancy(const AnyTrellis& trellis, int level, int step, int u,
                               double total) {
  const Schedule& schedule = *trellis.schedule;
  const ScheduledStep& taken = schedule.steps[step];
  Real occupancy = 0;
  if (taken.continues) {
    const double onward = trellis.beta[trellis.StateAt(level, taken.from, u)];
    occupancy = std::exp(static_cast<Real>(trellis.Leaving(level, step, u) - onward));
  } else {
    for (int other = 0; other < schedule.step_count; ++other) {
      if (other == step || (taken.emits && schedule.steps[other].emits)) {
        occupancy += trellis.Occupancy(level, other, u, total);
      }
    }
  }
  return static_cast<float>(occupancy);
}

/// Follows `best` back from the end and returns how many arcs it wrote: none if there is no path.
/// `total` is that of `alpha`.
template <class Real>
TREADLE_HD int TraceBack(const Trellis<Real>& trellis, double total, PathArc* path) {
  const Schedule& schedule = *trellis.schedule;
  const double best = trellis.template Total<TropicalSemiring>(trellis.best);
  if (!std::isfinite(best)) return 0;
  int level = trellis.last_level();
  int u = trellis.utterance.labels;
  int state = BestFinalState(trellis, u, best);
  int count = 0;
  while (level > 0 || state != schedule.start) {
    const double needed = trellis.best[trellis.StateAt(level, state, u)] - kTieTolerance;
    int step = 0;
    while (step < schedule.step_count - 1 &&
           (schedule.steps[step].to != state ||
            trellis.Entering(trellis.best, level, step, u) < needed)) {
      ++step;
    }
    const ScheduledStep& taken = schedule.steps[step];
    level -= taken.rise();
    u -= taken.advance;
    state = static_cast<uint8_t>(taken.from);
    path[count++] = {step, level - u, u, PathOccupancy<Real>(trellis, level, step, u, total)};
  }
  return count;
}

}  // namespace treadle
