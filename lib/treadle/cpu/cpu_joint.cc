// The joint's bookkeeping. hidden.cc has its arithmetic.
#include "treadle/cpu/cpu_joint.h"

#include <algorithm>
#include <numeric>

#include "treadle/base/parallel.h"
#include "treadle/cpu/gemm.h"

namespace treadle {
namespace {

// Calls `visit(cell)` for each selected row of one frame of the batch.
template <class Visitor>
void ForEachSelected(const Cells& cells, const float* cutoffs, int64_t frame,
                     const Visitor& visit) {
  const int b = static_cast<int>(frame / cells.frames);
  const int t = static_cast<int>(frame % cells.frames);
  const Span rows = cells.RowsAt(b, t);
  VisitReal(cells.real, [&]<class Real>(Real) {
    for (int u = rows.begin; u < rows.end; ++u) {
      if (Selected<Real>(cells, cutoffs, {b, t, u})) visit(Cell{b, t, u});
    }
  });
}

}  // namespace

JointTiling CpuJoint::Tiling(DType dtype, int hidden, int outputs) const {
  const DType sums = dtype == DType::kFloat64 ? dtype : DType::kFloat32;
  const DType product = dtype == DType::kBFloat16 && CpuMultipliesBFloat16() ? dtype : sums;
  // Enough rows for each thread to repay packing the weight, and few enough to stay in the cache.
  const int64_t cached = (int64_t{1} << 20) / (hidden + int64_t{outputs});
  const int rows = static_cast<int>(std::clamp<int64_t>(cached, 512, 2048)) * HostThreads();
  return {.product = product,
          .sums = sums,
          .logits = sums,
          .rows = rows,
          .row_multiple = product == sums ? 8 : 128,
          .pitch_multiple = 16,
          .transpose_weight = true};
}

void CpuJoint::CountRows(const Cells& cells, const float* cutoffs, int64_t* first) {
  first[0] = 0;
  ParallelFor(cells.batch, [&](int64_t b, int /*thread*/) {
    for (int64_t frame = b * cells.frames; frame < (b + 1) * cells.frames; ++frame) {
      int64_t count = 0;
      ForEachSelected(cells, cutoffs, frame, [&](Cell) { ++count; });
      first[frame + 1] = count;
    }
  });
  std::partial_sum(first, first + int64_t{cells.batch} * cells.frames + 1, first);
}

void CpuJoint::ListRows(const Cells& cells, const float* cutoffs, const int64_t* first,
                        Span utterances, int64_t offset, std::span<int64_t> list) {
  const int64_t* begin = first + int64_t{utterances.begin} * cells.frames;
  const int64_t* end = first + int64_t{utterances.end} * cells.frames;
  offset += *begin;
  std::fill(list.begin(), list.end(), -1);
  for (const int64_t* frame = std::upper_bound(begin, end, offset) - 1;
       frame < end && *frame - offset < std::ssize(list); ++frame) {
    int64_t place = *frame - offset;
    ForEachSelected(cells, cutoffs, frame - first, [&](Cell cell) {
      if (place >= 0 && place < std::ssize(list)) list[place] = cells.IndexOf(cell);
      ++place;
    });
  }
}

void CpuJoint::SplitScales(const TensorView& scales, double* common) {
  VisitReal(scales.dtype, [&]<class Real>(Real) {
    const std::span values(scales.as<Real>(), scales.elements());
    Real largest = 0;
    for (const Real value : values) largest = std::max(largest, std::abs(value));
    *common = CommonScale(largest);
    for (Real& value : values) value /= static_cast<Real>(*common);
  });
}

void CpuJoint::Rescale(const TensorView& sums, const double* common) {
  ParallelRanges(sums.elements(), 1 << 17, [&](int64_t begin, int64_t end) {
    VisitReal(sums.dtype, [&]<class Real>(Real) {
      const auto factor = static_cast<Real>(*common);
      for (Real& sum : std::span(sums.as<Real>() + begin, end - begin)) sum *= factor;
    });
  });
}

}  // namespace treadle
