// The sweep for any schedule and any width. Earlier levels are read back from device memory.
#include "cuda/levels.cuh"

namespace treadle::cuda {
namespace {

constexpr int kMostThreads = 1024;

template <class Real>
__global__ void __launch_bounds__(kMostThreads)
    GeneralKernel(const __grid_constant__ SweepGroup group,
                  const __grid_constant__ Structure structure) {
  constexpr int kArcs = 3;  // Loaded at once.
  constexpr int kAhead = 4;
  const WrappedTrellis<Real> trellis(group, blockIdx.x);
  const auto pass = static_cast<Pass>(blockIdx.y);
  const bool backward = pass == kBeta;
  const int states = trellis.schedule->state_count;
  double* values = trellis.ValuesOf(pass);
  for (int count = 0; count < trellis.levels; ++count) {
    const int level = backward ? trellis.last_level() - count : count;
    if (count + kAhead < trellis.levels) {
      const int coming = backward ? level - kAhead : level + kAhead;
      constexpr int kLine = 128 / sizeof(Real);
      for (int64_t at = trellis.ArcAt(coming, 0, 0) + threadIdx.x * kLine;
           at < trellis.ArcAt(coming + 1, 0, 0); at += blockDim.x * kLine) {
        ptx::Prefetch(trellis.weights + at);
      }
    }
    for (int place = static_cast<int>(threadIdx.x); place < trellis.pitch; place += blockDim.x) {
      for (int i = 0; i < states; ++i) {
        const int state = backward ? states - 1 - i : i;
        double terms[kArcs + 1];
        terms[kArcs] = count == 0 && trellis.Begins(pass, state, place) ? 0 : kLogZero;
        for (uint64_t steps = structure.StepsOf(pass, state); steps != 0;) {
#pragma unroll
          for (int arc = 0; arc < kArcs; ++arc) {
            const int step = TakeStep(steps);
            terms[arc] = kLogZero;
            if (step < 0) continue;
            terms[arc] = backward ? trellis.Leaving(level, step, place)
                                  : trellis.Entering(values, level, step, place);
          }
          terms[kArcs] = Combine<Real>(terms, pass);
        }
        values[trellis.StateAt(level, state, place)] = terms[kArcs];
      }
    }
    __syncthreads();
  }
  if (threadIdx.x == 0) StoreTotal(group, trellis, pass);
}

}  // namespace

void SweepInMemory(const Stream& stream, const SweepGroup& group) {
  const int width = LevelWidth(group.args.cells);
  const int rounds = CeilDiv(width, kMostThreads);
  const Grid grid{dim3(group.count, group.passes),
                  BlocksFor(width, int64_t{rounds} * kWarp) * kWarp};
  VisitReal(group.args.cells.real, [&]<class Real>(Real) {
    Launch(stream, GeneralKernel<Real>, grid, group, Structure(group.args.schedule));
  });
}

}  // namespace treadle::cuda
