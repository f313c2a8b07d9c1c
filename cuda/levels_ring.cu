// The usual sweep, which keeps the last few levels in shared memory.
#include "cuda/levels.cuh"
#include "cuda/tuning.h"

namespace treadle::cuda {
namespace {

// Those levels' values. Both sizes are powers of two.
struct Ring {
  int level_size;
  int size;
};

// More would leave a thread too few registers, and addresses would be worked out on the critical
// path.
constexpr int kRingThreads = 512;

// A thread keeps one state and place throughout, so where its `kDegree` arcs find
// their values and weights is held in registers. The weights of the next few levels are on their
// way while the present ones are used, so that a level waits for shared memory alone.
template <class Real, int kDegree>
__global__ void __launch_bounds__(kRingThreads, 1)
    RingKernel(const __grid_constant__ SweepGroup group,
               const __grid_constant__ Structure structure, const Ring ring) {
  constexpr int kAhead = std::clamp<int>(80 / (kDegree * sizeof(Real)), 1, 8);
  const WrappedTrellis<Real> trellis(group, blockIdx.x);
  const Schedule& schedule = group.args.schedule;
  const auto pass = static_cast<Pass>(blockIdx.y);
  const int thread = static_cast<int>(threadIdx.x);
  double* recent = Shared<double>();
  for (int i = thread; i < ring.size; i += static_cast<int>(blockDim.x)) recent[i] = kLogZero;
  __syncthreads();
  const int state = thread / trellis.pitch;
  const int place = thread % trellis.pitch;
  if (state >= schedule.state_count) return;

  // Levels are counted in the order of the pass, and offsets are those of its first level.
  const bool backward = pass == kBeta;
  const int first_level = backward ? trellis.last_level() : 0;
  const int level_weights = schedule.step_count * trellis.pitch;
  const unsigned all_weights = trellis.levels * level_weights;
  unsigned value_at[kDegree];
  unsigned weight_at[kDegree];
  uint64_t steps = structure.StepsOf(pass, state);
#pragma unroll
  for (int arc = 0; arc < kDegree; ++arc) {
    // A missing arc reads the thread's own last value, and a weight that is out of range.
    value_at[arc] = thread - ring.level_size;
    weight_at[arc] = 1U << 31;
    const int index = TakeStep(steps);
    if (index < 0) continue;
    const ScheduledStep& step = schedule.steps[index];
    const int other = trellis.Beside(place, backward ? step.advance : -step.advance);
    value_at[arc] =
        (backward ? step.to : step.from) * trellis.pitch + other - step.rise() * ring.level_size;
    weight_at[arc] = static_cast<unsigned>(backward ? trellis.ArcAt(first_level, index, place)
                                                    : trellis.ArcAt(-step.rise(), index, other));
  }
  Real next[kAhead][kDegree];
  const auto fetch = [&](int level) {
#pragma unroll
    for (int i = 0; i < kAhead * kDegree; ++i) {
      const unsigned at = weight_at[i % kDegree] +
                          (level + i / kDegree) * (backward ? -level_weights : level_weights);
      next[i / kDegree][i % kDegree] =
          at < all_weights ? trellis.weights[at] : static_cast<Real>(kLogZero);
    }
  };

  const int turn =
      backward ? structure.depths - 1 - structure.depth[state] : structure.depth[state];
  const int level_values = (backward ? -1 : 1) * schedule.state_count * trellis.pitch;
  double* out = trellis.ValuesOf(pass) + trellis.StateAt(first_level, state, place);
  const int begins_at = trellis.Begins(pass, state, place) ? 0 : -1;
  fetch(0);
  for (int first = 0; first < trellis.levels; first += kAhead) {
    Real weights[kAhead][kDegree];
#pragma unroll
    for (int i = 0; i < kAhead * kDegree; ++i)
      weights[i / kDegree][i % kDegree] = next[i / kDegree][i % kDegree];
    fetch(first + kAhead);
#pragma unroll
    for (int ahead = 0; ahead < kAhead; ++ahead) {
      const int level = first + ahead;
      const unsigned here = static_cast<unsigned>(level) * ring.level_size;
      const double* sources[kDegree];
#pragma unroll
      for (int arc = 0; arc < kDegree; ++arc)
        sources[arc] = recent + ((here + value_at[arc]) & (ring.size - 1));
      double* own = recent + ((here + thread) & (ring.size - 1));
      // The barrier comes after the addresses, which do not depend on other threads.
      int depth = 0;
#pragma unroll 1
      do {
        __syncthreads();
        if (depth != turn) continue;
        double terms[kDegree];
#pragma unroll
        for (int arc = 0; arc < kDegree; ++arc) terms[arc] = *sources[arc] + weights[ahead][arc];
        const double sum = Combine<Real>(terms, pass);
        const double value = level == begins_at ? 0 : sum;
        *own = value;
        if (level < trellis.levels) *out = value;
      } while (++depth < structure.depths);
      out += level_values;
    }
  }
  __syncthreads();
  if (thread == 0) StoreTotal(group, trellis, pass);
}

}  // namespace

bool SweepInRing(const Stream& stream, const SweepGroup& group) {
  const Schedule& schedule = group.args.schedule;
  const Structure structure(schedule);
  const unsigned threads =
      CeilDiv(schedule.state_count * LevelWidth(group.args.cells), kWarp) * kWarp;
  const size_t level_size = std::bit_ceil(threads);
  const size_t ring_size = level_size * std::bit_ceil(std::max(schedule.max_rise, 1) + 1U);
  // The kernel's offsets have 32 bits.
  const bool fits = ring_size * sizeof(double) <= stream.gpu().shared_bytes &&
                    group.places * std::max(schedule.step_count, schedule.state_count) < 1 << 29 &&
                    structure.degree <= 10 && threads <= kRingThreads;
  if (!fits || Tuning("TREADLE_CUDA_RING_SWEEP", 1, 0, 1) == 0) return false;
  VisitReal(group.args.cells.real, [&]<class Real>(Real) {
    auto* kernel = RingKernel<Real, 10>;
    if (structure.degree <= 6) kernel = RingKernel<Real, 6>;
    if (structure.degree <= 4) kernel = RingKernel<Real, 4>;
    if (structure.degree <= 2) kernel = RingKernel<Real, 2>;
    Launch(stream, kernel, {dim3(group.count, group.passes), threads, ring_size * sizeof(double)},
           group, structure, Ring{static_cast<int>(level_size), static_cast<int>(ring_size)});
  });
  return true;
}

}  // namespace treadle::cuda
