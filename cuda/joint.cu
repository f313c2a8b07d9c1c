// The joint's bookkeeping: which rows are computed, and the scale of their gradients.
#include "cuda/algorithms.h"
#include "cuda/cuda_joint.h"
#include "cuda/launch.cuh"
#include "cuda/tuning.h"

namespace treadle::cuda {
namespace {

constexpr int kThreads = 256;

// A warp calls `visit(cell, rank)` for the selected rows of one frame, and gets how many there are.
template <class Visitor>
__device__ int ForEachSelected(const Cells& cells, const float* cutoffs, int64_t frame,
                               const Visitor& visit) {
  const int b = static_cast<int>(frame / cells.frames);
  const int t = static_cast<int>(frame % cells.frames);
  const Span rows = cells.RowsAt(b, t);
  int count = 0;
  for (int first = rows.begin; first < rows.end; first += kWarp) {
    const Cell cell{b, t, first + Lane()};
    const bool selected = cell.u < rows.end &&
                          (cells.real == DType::kFloat64 ? Selected<double>(cells, cutoffs, cell)
                                                         : Selected<float>(cells, cutoffs, cell));
    const unsigned all = __ballot_sync(kAllLanes, selected);
    if (selected) visit(cell, count + __popc(all & ((1U << Lane()) - 1)));
    count += __popc(all);
  }
  return count;
}

__global__ void __launch_bounds__(kThreads)
    CountRowsKernel(const __grid_constant__ Cells cells, const float* cutoffs, int64_t* first) {
  if (ThreadInGrid() == 0) first[0] = 0;
  const int64_t frame = ThreadInGrid() / kWarp;
  if (frame >= int64_t{cells.batch} * cells.frames) return;
  const int count = ForEachSelected(cells, cutoffs, frame, [](Cell /*cell*/, int /*rank*/) {});
  if (Lane() == 0) first[frame + 1] = count;
}

// A warp's frames lie a grid apart, so that the tile's, which are consecutive, go to different
// warps. Its lanes look for them side by side.
__global__ void __launch_bounds__(kThreads)
    ListRowsKernel(const __grid_constant__ Cells cells, const float* cutoffs, const int64_t* first,
                   Span utterances, int64_t offset, int64_t* list, int64_t size) {
  const int64_t begin = int64_t{utterances.begin} * cells.frames;
  const int64_t end = int64_t{utterances.end} * cells.frames;
  offset += first[begin];
  for (int64_t i = Larger<int64_t>(first[end] - offset, 0) + ThreadInGrid(); i < size;
       i += ThreadsInGrid()) {
    list[i] = -1;
  }
  const int64_t warps = ThreadsInGrid() / kWarp;
  for (int64_t base = begin + ThreadInGrid() / kWarp; base < end; base += kWarp * warps) {
    const int64_t tried = base + Lane() * warps;
    const bool inside = tried < end && first[tried + 1] > offset && first[tried] - offset < size;
    ForEachLane(inside, [&](int lane) {
      const int64_t frame = base + lane * warps;
      const int64_t start = first[frame] - offset;
      ForEachSelected(cells, cutoffs, frame, [&](Cell cell, int rank) {
        if (start + rank >= 0 && start + rank < size) list[start + rank] = cells.IndexOf(cell);
      });
    });
  }
}

// One warp.
__global__ void SplitScalesKernel(void* scales, DType dtype, int64_t count, double* common) {
  double largest = 0;
  for (int64_t i = Lane(); i < count; i += kWarp) {
    largest = Max(largest, fabs(LoadFloat<double>(scales, dtype, i)));
  }
  const double scale = CommonScale(WarpMax(largest));
  for (int64_t i = Lane(); i < count; i += kWarp) {
    StoreFloat(scales, dtype, i, LoadFloat<double>(scales, dtype, i) / scale);
  }
  if (Lane() == 0) *common = scale;
}

// A vector at a time. Sums come from the allocator, so they are aligned.
template <class Real>
struct Multiply {
  Real* sums;
  int64_t count;
  const double* common;

  __device__ void operator()(int64_t index) const {
    constexpr int kSize = Vector<Real>::kSize;
    const auto factor = static_cast<Real>(*common);
    if ((index + 1) * kSize > count) {
      for (int64_t i = index * kSize; i < count; ++i) sums[i] *= factor;
      return;
    }
    auto vector = Vector<Real>::Load(sums + index * kSize);
#pragma unroll
    for (int i = 0; i < kSize; ++i) vector[i] *= factor;
    vector.Store(sums + index * kSize);
  }
};

}  // namespace

JointTiling CudaJoint::Tiling(DType dtype, int hidden, int outputs) const {
  // Tiles small enough to stay in L2 would be bound by their launches. So they are large, and give
  // every multiprocessor the same number of 128-row blocks.
  constexpr int kBlockRows = 128;
  const int wave = stream_.gpu().multiprocessors * kBlockRows;
  const int64_t wave_bytes = wave * (int64_t{hidden} + outputs) * SizeOf(dtype);
  const int waves = static_cast<int>(std::clamp<int64_t>((168 << 20) / wave_bytes, 1, 8));
  return {.product = dtype,
          .sums = dtype == DType::kFloat64 ? dtype : DType::kFloat32,
          .logits = dtype,
          .rows = Tuning("TREADLE_CUDA_TILE_ROWS", waves * wave, 1, 1 << 20),
          .row_multiple = 16,
          .pitch_multiple = 8,
          .output_multiple = 8,
          .transpose_weight = false};
}

void CudaJoint::CountRows(const Cells& cells, const float* cutoffs, int64_t* first) {
  const int64_t frames = int64_t{cells.batch} * cells.frames;
  Launch(stream_, CountRowsKernel, {BlocksFor(frames + 1, kThreads / kWarp), kThreads}, cells,
         cutoffs, first);
  RunningSum(stream_, first, frames + 1);
}

void CudaJoint::ListRows(const Cells& cells, const float* cutoffs, const int64_t* first,
                         Span utterances, int64_t offset, std::span<int64_t> list) {
  const int64_t frames = int64_t{utterances.size()} * cells.frames;
  const unsigned blocks =
      std::min(BlocksFor(frames, kThreads / kWarp), 4U * stream_.gpu().multiprocessors);
  Launch(stream_, ListRowsKernel, {blocks, kThreads}, cells, cutoffs, first, utterances, offset,
         list.data(), static_cast<int64_t>(list.size()));
}

void CudaJoint::SplitScales(const TensorView& scales, double* common) {
  Launch(stream_, SplitScalesKernel, {1, kWarp}, scales.data, scales.dtype, scales.elements(),
         common);
}

void CudaJoint::Rescale(const TensorView& sums, const double* common) {
  VisitReal(sums.dtype, [&]<class Real>(Real) {
    ForEach(stream_, CeilDiv<int64_t>(sums.elements(), Vector<Real>::kSize),
            Multiply<Real>{sums.as<Real>(), sums.elements(), common});
  });
}

}  // namespace treadle::cuda
