// Forward-backward over the implicit grid.
#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "treadle/backend/tensor.h"
#include "treadle/base/parallel.h"
#include "treadle/cpu/cpu_loss.h"
#include "treadle/cpu/level_update.h"

namespace treadle {
namespace {

// Where one utterance's trellis lies in a block of scratch. A level's vectors may stray a
// level's width and more outside their array, so a margin lies before and after each.
struct TrellisLayout {
  int levels;
  int pitch;
  size_t spans = 0, arcs, weights, alpha, beta, best, bytes = 0;

  TrellisLayout(const SweepArgs& args, const Utterance& utterance)
      : levels(utterance.frames + utterance.labels + 1),
        pitch(CeilDiv(std::min({utterance.frames, utterance.labels + 1, args.cells.width}),
                      kLevelPadding) *
              kLevelPadding) {
    const size_t margin = sizeof(double) * (pitch + kLevelPadding);
    const auto take = [&](size_t per_level) {
      const size_t offset = bytes + margin;
      bytes = CeilDiv<size_t>(offset + per_level * levels, 64) * 64 + margin;
      return offset;
    };
    const size_t states = sizeof(double) * pitch * args.schedule.state_count;
    spans = take(sizeof(Span));
    arcs = take(sizeof(Span) * args.schedule.step_count);
    weights = take(size_t{1} * SizeOf(args.cells.real) * pitch * args.schedule.step_count);
    alpha = take(states);
    beta = take(args.needs_beta() ? states : 0);
    best = take(args.paths != nullptr ? states : 0);
  }
};

// A thread's room for the scores of one level, whose records lie far apart: [slots, pitch].
template <class Real>
using LevelRoom = std::vector<Real>;

// The tasks of one phase are independent.
enum class Phase { kWeigh, kSweep, kReport, kOccupy, kCollect };

template <class Real>
class UtteranceSweep {
 public:
  UtteranceSweep(const SweepArgs& args, int b, char* scratch)
      : args_(args), cells_(args.cells), schedule_(args.schedule), b_(b) {
    const TrellisLayout layout(args, cells_.utterances[b]);
    const auto values = [&](size_t offset) { return reinterpret_cast<double*>(scratch + offset); };
    levels_ = layout.levels;
    arcs_ = reinterpret_cast<Span*>(scratch + layout.arcs);
    trellis_ = {&schedule_,
                cells_.utterances[b],
                layout.pitch,
                reinterpret_cast<Span*>(scratch + layout.spans),
                reinterpret_cast<Real*>(scratch + layout.weights),
                values(layout.alpha),
                values(layout.beta),
                values(layout.best)};
    for (int level = 0; level < levels_; ++level)
      trellis_.spans[level] = LevelSpan(cells_, b_, level);
    const int labels = trellis_.utterance.labels;
    for (int u = 0; u < labels; ++u) {
      if (!LabelsAllow(kNewLabel, cells_.LabelsOf(b_), labels, u)) repeats_.push_back(u);
    }
  }

  using Room = LevelRoom<Real>;

  int Tasks(Phase phase) const {
    if (phase == Phase::kSweep) return 1 + int{args_.needs_beta()} + int{args_.paths != nullptr};
    if (phase == Phase::kReport) return 1;
    const bool needed = phase == Phase::kWeigh || args_.occupancies ||
                        (phase == Phase::kOccupy && args_.step_occupancies != nullptr);
    return needed ? CeilDiv(levels_, LevelsPerTask()) : 0;
  }

  void Run(Phase phase, int task, Room& room) {
    if (phase == Phase::kSweep) {
      return task == 1 ? Backward() : Forward(task == 0 ? trellis_.alpha : trellis_.best);
    }
    if (phase == Phase::kReport) return Report();
    room.resize(size_t{1} * cells_.slots * trellis_.pitch);
    const int first = task * LevelsPerTask();
    for (int level = first; level < std::min(levels_, first + LevelsPerTask()); ++level) {
      if (phase == Phase::kWeigh) Weigh(level, room);
      if (phase == Phase::kOccupy) Occupy(level);
      if (phase == Phase::kCollect) Collect(level, room);
    }
  }

 private:
  int LevelsPerTask() const { return std::max(64, 16384 / trellis_.pitch); }

  void Report() {
    total_ = trellis_.template Total<LogSemiring<double>>(trellis_.alpha);
    StoreFloat(args_.losses, args_.loss_dtype, b_, LossOf(total_, args_.zero_infinity));
    if (args_.paths == nullptr) return;
    args_.path_costs[b_] = LossOf(trellis_.template Total<TropicalSemiring>(trellis_.best), false);
    args_.path_lengths[b_] =
        TraceBack(trellis_, total_, args_.paths + b_ * MaxPathArcs(cells_, schedule_));
  }

  Span& ArcsAt(int level, int step) const {
    return arcs_[int64_t{level} * schedule_.step_count + step];
  }
  // These two are indexed by position.
  Real* WeightsAt(int level, int step) const {
    return trellis_.weights + trellis_.ArcAt(level, step, 0);
  }
  double* ValuesAt(double* values, int level, int state) const {
    return values + trellis_.StateAt(level, state, 0);
  }

  // Calls `visit(score, its place in the room)` for each score of a level's cells.
  template <class Visitor>
  void ForEachScore(int level, Room& room, const Visitor& visit) const {
    if (level == levels_ - 1) return;
    const Cells cells = cells_;  // Copies cannot alias the results.
    const int64_t pitch = trellis_.pitch;
    const Span positions = trellis_.spans[level];
    Real* place = room.data();
    for (int u = positions.begin; u < positions.end; ++u, ++place) {
      Real* record = cells.RecordOf<Real>({b_, level - u, u});
      // Later levels need the frame's next records, and there are too many frames to be foreseen.
      __builtin_prefetch(record + 96 / sizeof(Real));
      for (int slot = 0; slot < cells.slots; ++slot) visit(record[slot], place[slot * pitch]);
    }
  }

  void Weigh(int level, Room& room) const {
    ForEachScore(level, room, [](Real score, Real& place) { place = score; });
    for (int index = 0; index < schedule_.step_count; ++index) {
      const Span arcs = ArcsAt(level, index) = trellis_.Arcs(level, index);
      if (arcs.size() > 0)
        WeighStep(level, schedule_.steps[index], arcs, room, WeightsAt(level, index));
    }
  }

  // ArcWeight() for each of `arcs`, a read at a time.
  void WeighStep(int level, const ScheduledStep step, Span arcs, const Room& room,
                 Real* weights) const {
    constexpr auto kAbsent = static_cast<Real>(kLogZero);
    const int first = trellis_.spans[level].begin;
    const auto own = static_cast<Real>(step.weight);
    if (step.reads == 0 || step.ahead[0] > 0)
      std::fill(weights + arcs.begin, weights + arcs.end, own);
    for (int read = 0; read < step.reads; ++read) {
      if (step.ahead[read] == 0) {
        const Real* scores = &room[step.slot[read] * trellis_.pitch] - first;
        for (int u = arcs.begin; u < arcs.end; ++u)
          weights[u] = (read == 0 ? own : weights[u]) + scores[u];
        continue;
      }
      for (int u = arcs.begin; u < arcs.end; ++u) {
        const bool present = u + 1 < cells_.PositionsAt(b_, level - u).end;
        weights[u] =
            present ? weights[u] + cells_.RecordOf<Real>({b_, level - u, u + 1})[step.slot[read]]
                    : kAbsent;
      }
    }
    if ((step.when & kNewLabel) == 0) return;
    for (auto u = std::ranges::lower_bound(repeats_, arcs.begin);
         u < repeats_.end() && *u < arcs.end; ++u) {
      weights[*u] = kAbsent;
    }
  }

  LevelArcs Leaving(int level, int index) const {
    const ScheduledStep& step = schedule_.steps[index];
    return {ValuesAt(trellis_.beta, level + step.rise(), step.to) + step.advance,
            WeightsAt(level, index), ArcsAt(level, index)};
  }

  void Forward(double* values) const {
    std::array<LevelArcs, kMaxSteps> arcs;
    for (int level = 0; level < levels_; ++level) {
      for (int state = 0; state < schedule_.state_count; ++state) {
        size_t count = 0;
        for (int index = 0; index < schedule_.step_count; ++index) {
          const ScheduledStep& step = schedule_.steps[index];
          const int from = level - step.rise();
          if (step.to != state || from < 0 || ArcsAt(from, index).size() == 0) continue;
          arcs[count++] = {ValuesAt(values, from, step.from) - step.advance,
                           WeightsAt(from, index) - step.advance,
                           ArcsAt(from, index).Shifted(step.advance)};
        }
        double* out = ValuesAt(values, level, state);
        UpdateLevel(cells_.real, values == trellis_.best, {arcs.data(), count},
                    trellis_.spans[level], out);
        if (level == 0 && state == schedule_.start && trellis_.spans[0].contains(0)) out[0] = 0;
      }
    }
  }

  void Backward() const {
    std::array<LevelArcs, kMaxSteps> arcs;
    for (int level = levels_ - 1; level >= 0; --level) {
      for (int state = schedule_.state_count - 1; state >= 0; --state) {
        size_t count = 0;
        for (int index = 0; index < schedule_.step_count; ++index) {
          if (schedule_.steps[index].from != state || ArcsAt(level, index).size() == 0) continue;
          arcs[count++] = Leaving(level, index);
        }
        double* out = ValuesAt(trellis_.beta, level, state);
        UpdateLevel(cells_.real, false, {arcs.data(), count}, trellis_.spans[level], out);
        if (level == levels_ - 1 && schedule_.IsFinal(state)) out[trellis_.utterance.labels] = 0;
      }
    }
  }

  // Turns the level's arc weights into occupancies.
  void Occupy(int level) const {
    // With no path every arc's score is log zero, and any finite total gives it no occupancy.
    const double total = ShiftFor(total_);
    for (int index = 0; index < schedule_.step_count; ++index) {
      const ScheduledStep& step = schedule_.steps[index];
      const Span arcs = ArcsAt(level, index);
      if (arcs.size() == 0) continue;
      WeightsToOccupancies(cells_.real, Leaving(level, index), trellis_.spans[level],
                           ValuesAt(trellis_.alpha, level, step.from), total);
      if (args_.step_occupancies == nullptr || step.continues) continue;
      Real* out = static_cast<Real*>(args_.step_occupancies) + step.origin;
      for (int u = arcs.begin; u < arcs.end; ++u) {
        out[cells_.IndexOf({b_, level - u, u}) * schedule_.origin_count] +=
            WeightsAt(level, index)[u];
      }
    }
  }

  // Sums, for each score of the level's cells, the occupancies of the arcs that read it.
  void Collect(int level, Room& room) const {
    std::fill(room.begin(), room.end(), 0);
    for (int index = 0; index < schedule_.step_count; ++index) AddReaders(level, index, room);
    ForEachScore(level, room, [](Real& score, Real sum) { score = sum; });
  }

  void AddReaders(int level, int index, Room& room) const {
    const ScheduledStep& step = schedule_.steps[index];
    for (int read = 0; read < step.reads; ++read) {
      const int ahead = step.ahead[read] > 0 ? 1 : 0;
      if (level < ahead) continue;
      const Span readers = ArcsAt(level - ahead, index).Shifted(ahead) & trellis_.spans[level];
      const Real* occupancies = WeightsAt(level - ahead, index) - ahead;
      Real* sums = &room[step.slot[read] * trellis_.pitch] - trellis_.spans[level].begin;
      for (int u = readers.begin; u < readers.end; ++u) sums[u] += occupancies[u];
    }
  }

  const SweepArgs& args_;
  const Cells cells_;
  const Schedule& schedule_;
  const int b_;
  int levels_;
  Span* arcs_;  // [levels, steps]: Trellis::Arcs() of each.
  Trellis<Real> trellis_;
  std::vector<int> repeats_;  // The positions where kNewLabel does not hold.
  double total_ = 0;
};

// ParallelFor(), unless there is room for only one thread.
template <class Body>
void ShareAmong(size_t threads, int64_t count, const Body& body) {
  if (threads > 1) return ParallelFor(count, body);
  for (int64_t index = 0; index < count; ++index) body(index, 0);
}

// Takes a group of utterances through each phase together. `rooms` has one for each thread.
template <class Real>
void SweepTogether(std::span<UtteranceSweep<Real>> group, std::span<LevelRoom<Real>> rooms) {
  using enum Phase;
  for (const Phase phase : {kWeigh, kSweep, kReport, kOccupy, kCollect}) {
    int tasks = 0;
    for (const auto& utterance : group) tasks = std::max(tasks, utterance.Tasks(phase));
    ShareAmong(rooms.size(), std::ssize(group) * tasks, [&](int64_t index, int thread) {
      UtteranceSweep<Real>& utterance = group[index / tasks];
      const auto task = static_cast<int>(index % tasks);
      if (task < utterance.Tasks(phase)) utterance.Run(phase, task, rooms[thread]);
    });
  }
}

// If every thread can have a trellis of `each` bytes, each takes whole utterances. Otherwise they
// all share as many utterances as fit.
template <class Real>
void SweepAll(Backend& backend, const SweepArgs& args, std::span<const int> order, size_t each) {
  // Waking threads takes longer than sweeping a few small trellises.
  const size_t threads = each * order.size() < (64 << 10) ? 1 : HostThreads();
  const size_t places =
      std::clamp<size_t>(args.scratch_budget / each, 1, std::min(order.size(), threads));
  const Buffer<char> scratch(backend, places * each);
  std::vector<LevelRoom<Real>> rooms(threads);
  if (places == threads) {
    return ShareAmong(threads, std::ssize(order), [&](int64_t i, int thread) {
      UtteranceSweep<Real> utterance(args, order[i], scratch.get() + thread * each);
      SweepTogether<Real>({&utterance, 1}, {&rooms[thread], 1});
    });
  }
  for (size_t first = 0; first < order.size(); first += places) {
    std::vector<UtteranceSweep<Real>> group;
    for (size_t i = 0; i < places && first + i < order.size(); ++i) {
      group.emplace_back(args, order[first + i], scratch.get() + i * each);
    }
    SweepTogether<Real>(group, rooms);
  }
}

}  // namespace

void CpuLoss::Sweep(const SweepArgs& args) {
  std::vector<size_t> bytes(args.cells.batch);
  for (int b = 0; b < args.cells.batch; ++b) {
    bytes[b] = TrellisLayout(args, args.cells.utterances[b]).bytes;
  }
  // Largest first, so that the threads finish together.
  std::vector<int> order(bytes.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](int a, int b) { return bytes[a] > bytes[b]; });
  VisitReal(args.cells.real,
            [&]<class Real>(Real) { SweepAll<Real>(backend_, args, order, bytes[order[0]]); });
}

}  // namespace treadle
