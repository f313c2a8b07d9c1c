// The serial part of the sweep: a block per utterance and pass, with a barrier per level.
#pragma once

#include <bit>

#include "cuda/trellis.cuh"

namespace treadle::cuda {

/// Each runs the group's passes side by side, and stores each utterance's total, loss and best
/// cost. The first is faster, but returns false, having done nothing, if the group does not fit it.
bool SweepInRing(const Stream& stream, const SweepGroup& group);
void SweepInMemory(const Stream& stream, const SweepGroup& group);

/// What the kernels need to know of the schedule's shape.
struct Structure {
  uint64_t entering[kMaxStates] = {};  ///< A bit per step.
  uint64_t leaving[kMaxStates] = {};
  /// The longest chain of steps that reaches a state without leaving its cell. States of one depth
  /// are independent.
  int depth[kMaxStates] = {};
  int depths = 1;
  int degree = 0;  ///< The most steps that enter or leave a state.

  explicit Structure(const Schedule& schedule) {
    for (int state = 0; state < schedule.state_count; ++state) {
      for (int index = 0; index < schedule.step_count; ++index) {
        const ScheduledStep& step = schedule.steps[index];
        if (step.from == state) leaving[state] |= uint64_t{1} << index;
        if (step.to != state) continue;
        entering[state] |= uint64_t{1} << index;
        if (step.rise() == 0) depth[state] = std::max(depth[state], depth[step.from] + 1);
      }
      depths = std::max(depths, depth[state] + 1);
      degree = std::max({degree, std::popcount(entering[state]), std::popcount(leaving[state])});
    }
  }

  __device__ uint64_t StepsOf(Pass pass, int state) const {
    return pass == kBeta ? leaving[state] : entering[state];
  }
};

/// Removes and returns the first step, or returns -1.
__device__ inline int TakeStep(uint64_t& steps) {
  const int step = __ffsll(static_cast<long long>(steps)) - 1;
  steps &= steps - 1;
  return step;
}

/// A tree, because its depth is on every level's critical path.
template <int kCount, class T, class Join>
__device__ T Reduce(const T* values, const Join& join) {
  if constexpr (kCount == 1) {
    return values[0];
  } else {
    return join(Reduce<kCount / 2>(values, join),
                Reduce<kCount - kCount / 2>(values + kCount / 2, join));
  }
}

/// The semiring's sum. As in LogSemiring, only the correction to the maximum is taken in `Real`.
template <class Real, int kCount>
__device__ double Combine(const double (&terms)[kCount], Pass pass) {
  const auto add = [](auto a, auto b) { return a + b; };
  const double max = Reduce<kCount>(terms, [](double a, double b) { return a > b ? a : b; });
  // The maximum may drop a NaN. The plain sum keeps it, and is off the critical path.
  const double plain = Reduce<kCount>(terms, add);
  if (pass == kBest) return std::isnan(plain) ? plain : max;
  Real shares[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) shares[i] = FastExp(static_cast<Real>(terms[i] - max));
  const double sum = max + FastLog(Reduce<kCount>(shares, add));
  return max == kLogZero ? plain : sum;
}

/// For one thread, once the pass is done.
template <class Real>
__device__ void StoreTotal(const SweepGroup& group, const WrappedTrellis<Real>& trellis,
                           Pass pass) {
  if (pass == kBeta) return;
  double total = trellis.levels > 0 ? kLogZero : kNan;
  for (int state = 0; trellis.levels > 0 && state < trellis.schedule->state_count; ++state) {
    if (!trellis.schedule->IsFinal(state)) continue;
    const double value =
        trellis.ValuesOf(pass)[trellis.StateAt(trellis.last_level(), state, trellis.end_place())];
    total = pass == kBest ? TropicalSemiring::Plus(total, value)
                          : LogSemiring<Real>::Plus(total, value);
  }
  const SweepArgs& args = group.args;
  if (pass == kBest) {
    args.path_costs[trellis.b] = LossOf(total, false);
  } else {
    group.totals[blockIdx.x] = total;
    StoreFloat(args.losses, args.loss_dtype, trellis.b, LossOf(total, args.zero_infinity));
  }
}

}  // namespace treadle::cuda
