// Forward-backward over the implicit grid: the parallel work before and after levels.cuh.
#include "cuda/cuda_loss.h"
#include "cuda/levels.cuh"
#include "treadle/backend/tensor.h"

namespace treadle::cuda {
namespace {

constexpr int kThreads = 128;

// Calls `body(level, place, cell)` for this thread's places. The cell's position is -1 if there is
// none. `blockIdx.y` is the utterance.
template <class Real, class Body>
__device__ void ForEachPlace(const Cells& cells, const WrappedTrellis<Real>& trellis,
                             const Body& body) {
  for (int64_t index = ThreadInGrid(); index < int64_t{trellis.levels} * trellis.pitch;
       index += ThreadsInGrid()) {
    const int level = static_cast<int>(index / trellis.pitch);
    const int place = static_cast<int>(index % trellis.pitch);
    const int u = trellis.PositionAt(cells, level, place);
    body(level, place, Cell{trellis.b, level - u, level < trellis.last_level() ? u : -1});
  }
}

template <class Real>
__global__ void __launch_bounds__(kThreads) WeighKernel(const __grid_constant__ SweepGroup group) {
  const Cells& cells = group.args.cells;
  const Schedule& schedule = group.args.schedule;
  const WrappedTrellis<Real> trellis(group, blockIdx.y);
  const Utterance& utterance = trellis.utterance;
  Span* frames = Shared<Span>();
  Span* positions = frames + kMaxSteps;
  if (static_cast<int>(threadIdx.x) < schedule.step_count) {
    const ScheduledStep& step = schedule.steps[threadIdx.x];
    frames[threadIdx.x] = FramesOf(step.when, step.frames, utterance.frames);
    positions[threadIdx.x] = PositionsOf(step.when, utterance.labels);
  }
  __syncthreads();
  const auto exists = [&](int t, int u) {
    return t == utterance.frames ? u == utterance.labels
                                 : cells.PositionsAt(trellis.b, t).contains(u);
  };
  ForEachPlace(cells, trellis, [&](int level, int place, Cell cell) {
    for (int index = 0; index < schedule.step_count; ++index) {
      const ScheduledStep& step = schedule.steps[index];
      const bool fits = positions[index].contains(cell.u) && frames[index].contains(cell.t) &&
                        exists(cell.t + step.frames, cell.u + step.advance);
      trellis.weights[trellis.ArcAt(level, index, place)] =
          fits ? ArcWeight<Real>(cells, step, cell) : static_cast<Real>(kLogZero);
    }
  });
}

// A cell gathers from the steps that read it: its own, and those that look ahead from the position
// before. Its sums are kept in shared memory, because slots are known only at run time.
template <class Real>
__global__ void __launch_bounds__(kThreads) OccupyKernel(const __grid_constant__ SweepGroup group) {
  const SweepArgs& args = group.args;
  const Cells& cells = args.cells;
  const WrappedTrellis<Real> trellis(group, blockIdx.y);
  const double total = group.totals[blockIdx.y];
  Real* sums = Shared<Real>() + threadIdx.x;
  ForEachPlace(cells, trellis, [&](int level, int place, Cell cell) {
    if (cell.u < 0) return;
    for (int slot = 0; slot < cells.slots; ++slot) sums[slot * kThreads] = 0;
    const bool has_neighbor = cell.u > cells.PositionsAt(cell.b, cell.t).begin;
    for (int index = 0; index < args.schedule.step_count; ++index) {
      const ScheduledStep& step = args.schedule.steps[index];
      const Real occupancy = trellis.Occupancy(level, index, place, total);
      if (args.step_occupancies != nullptr && !step.continues) {
        const int64_t at = cells.IndexOf(cell) * args.schedule.origin_count + step.origin;
        static_cast<Real*>(args.step_occupancies)[at] += occupancy;
      }
      for (int read = 0; read < step.reads; ++read) {
        Real& sum = sums[step.slot[read] * kThreads];
        if (step.ahead[read] == 0) {
          sum += occupancy;
        } else if (has_neighbor) {
          sum += trellis.Occupancy(level - 1, index, trellis.Beside(place, -1), total);
        }
      }
    }
    if (!args.occupancies) return;
    Real* record = cells.RecordOf<Real>(cell);
    for (int slot = 0; slot < cells.slots; ++slot) record[slot] = sums[slot * kThreads];
  });
}

// TraceBack() by a warp, whose lanes try the steps side by side and then share the path's arcs.
template <class Real>
__global__ void __launch_bounds__(kWarp) TraceBackKernel(const __grid_constant__ SweepGroup group) {
  const SweepArgs& args = group.args;
  const Schedule& schedule = args.schedule;
  const WrappedTrellis<Real> trellis(group, blockIdx.x);
  PathArc* path = args.paths + trellis.b * MaxPathArcs(args.cells, schedule);
  const double best = -args.path_costs[trellis.b];
  int count = 0;
  if (std::isfinite(best)) {
    int level = trellis.last_level();
    int u = trellis.utterance.labels;
    int place = trellis.end_place();
    for (int state = BestFinalState(trellis, place, best); level > 0 || state != schedule.start;) {
      const double needed = trellis.best[trellis.StateAt(level, state, place)] - kTieTolerance;
      int step = -1;
      for (int base = 0; step < 0 && base < schedule.step_count; base += kWarp) {
        const int tried = base + Lane();
        const bool attains = tried < schedule.step_count && schedule.steps[tried].to == state &&
                             trellis.Entering(trellis.best, level, tried, place) >= needed;
        const unsigned attaining = __ballot_sync(kAllLanes, attains);
        if (attaining != 0) step = base + __ffs(static_cast<int>(attaining)) - 1;
      }
      const ScheduledStep& taken = schedule.steps[step];
      level -= taken.rise();
      u -= taken.advance;
      place = trellis.Beside(place, -taken.advance);
      state = static_cast<uint8_t>(taken.from);
      if (Lane() == 0) path[count] = {step, level - u, u, 0};
      ++count;
    }
  }
  __syncwarp();
  for (int i = Lane(); i < count; i += kWarp) {
    PathArc& arc = path[i];
    arc.occupancy = PathOccupancy<Real>(trellis, arc.frame + arc.position, arc.step,
                                        arc.position % trellis.pitch, group.totals[blockIdx.x]);
  }
  if (Lane() == 0) args.path_lengths[trellis.b] = count;
}

template <class Real>
void SweepGroups(const Stream& stream, const SweepArgs& args) {
  const Cells& cells = args.cells;
  SweepGroup group{.args = args,
                   .passes = 1 + int{args.needs_beta()} + int{args.paths != nullptr},
                   .places = int64_t{MaxLevels(cells)} * LevelWidth(cells)};
  const size_t values = group.places * args.schedule.state_count * group.passes;
  const size_t weights = group.places * args.schedule.step_count;
  const size_t each = (values + 1) * sizeof(double) + weights * sizeof(Real);
  const int most = static_cast<int>(std::clamp<size_t>(args.scratch_budget / each, 1, kMaxBlocksY));
  const int size = CeilDiv(cells.batch, CeilDiv(cells.batch, most));
  const Buffer<char> scratch(stream.backend(), size * each);
  group.totals = reinterpret_cast<double*>(scratch.get());
  group.values = group.totals + size;
  group.weights = group.values + size * values;

  for (; group.first < cells.batch; group.first += size) {
    group.count = std::min(size, cells.batch - group.first);
    // The grid is sized for the padded lengths, so each block takes several turns.
    const dim3 blocks(BlocksFor(group.places, 4 * kThreads), group.count);
    Launch(stream, WeighKernel<Real>, {blocks, kThreads, 2 * kMaxSteps * sizeof(Span)}, group);
    if (!SweepInRing(stream, group)) SweepInMemory(stream, group);
    if (args.paths != nullptr) Launch(stream, TraceBackKernel<Real>, {blocks.y, kWarp}, group);
    if (args.occupancies || args.step_occupancies != nullptr) {
      Launch(stream, OccupyKernel<Real>, {blocks, kThreads, cells.slots * kThreads * sizeof(Real)},
             group);
    }
  }
}

}  // namespace

void CudaLoss::Sweep(const SweepArgs& args) {
  VisitReal(args.cells.real, [&]<class Real>(Real) { SweepGroups<Real>(stream_, args); });
}

}  // namespace treadle::cuda
