// From occupancies to the logits' gradient. Rows that are padding or are skipped are not read.
#include "cuda/cuda_loss.h"
#include "cuda/rows.cuh"
#include "treadle/backend/tensor.h"
#include "treadle/kernels/row_gradient.h"
#include "treadle/kernels/skipping.h"

namespace treadle::cuda {
namespace {

// Patches wait here while their row is written: `per_row` for each row of each warp's batch.
template <class Real>
struct PatchStore {
  Patch<Real>* global;  // Null if they fit in shared memory.
  int per_row;

  __device__ Patch<Real>* OfWarp(int batch) const {
    if (global != nullptr) return global + ThreadInGrid() / kWarp * batch * per_row;
    return Shared<Patch<Real>>() + threadIdx.x / kWarp * batch * per_row;
  }
};

// What a row's owner tells the lanes that write it.
template <class Real>
struct RowOrder {
  int64_t from = 0;
  int64_t to = 0;
  Real factor = 0;
  Real shift = 0;
  Real scale = 0;
  int patches = -1;  // -1: there is no such row.

  // Rows of zeros need no more than `to` and `patches`.
  __device__ RowOrder OfLane(int lane, bool whole) const {
    RowOrder order;
    order.to = __shfl_sync(kAllLanes, to, lane);
    order.patches = __shfl_sync(kAllLanes, patches, lane);
    if (!whole) return order;
    order.from = __shfl_sync(kAllLanes, from, lane);
    order.factor = __shfl_sync(kAllLanes, factor, lane);
    order.shift = __shfl_sync(kAllLanes, shift, lane);
    order.scale = __shfl_sync(kAllLanes, scale, lane);
    return order;
  }
};

// All the reading of single logits is done here, before anything is written.
template <class T, class Real>
__device__ RowOrder<Real> Prepare(const GradientArgs& args, const RowPlace& place, LaneTeam team,
                                  Patch<Real>* patches) {
  if (!place.exists) return {};
  const Cells& cells = args.cells;
  RowOrder<Real> order{.from = place.OffsetIn(cells, args.logits),
                       .to = place.OffsetIn(cells, args.gradient),
                       .patches = 0};
  if (!place.live) return order;
  if (!Keeps(RowMass<Real>(cells, place.cell, team), args.cutoffs[place.cell.b])) return order;
  const T* row = static_cast<const T*>(args.logits.data) + order.from;
  const auto logit = [&](int unit) -> Real { return Widen(row[unit * args.logits.unit_stride]); };
  order.scale = args.scales != nullptr ? static_cast<const Real*>(args.scales)[place.cell.b] : 1;
  const auto site = RowSite<Real>::At(cells, args.rules, place.cell);
  const auto statistics = RowStatistics<Real>::Load(args.rules, site.records + cells.slots);
  const RowGradient<Real> gradient(args.rules, site, statistics.Norms(args.rules, site, logit),
                                   statistics.argmax, order.scale, team);
  order.factor = gradient.factor;
  order.shift = gradient.shift;
  order.patches = gradient.patches();
  for (int i = team.rank; i < order.patches; i += team.size)
    patches[i] = gradient.PatchAt(i, logit);
  return order;
}

template <class T>
__device__ void WriteZeros(T* out, int64_t stride, int count, int lane, int lanes) {
  const Peeled<T> peeled(out, stride, count);
  auto* vectors = reinterpret_cast<uint4*>(out + peeled.head);
#pragma unroll 4
  for (int vector = lane; vector < peeled.vectors; vector += lanes) vectors[vector] = uint4{};
#pragma unroll 1
  for (int edge = lane; edge < peeled.edges; edge += lanes)
    out[peeled.UnitOfEdge(edge) * stride] = T{};
}

// A vector's worth of elements from any address.
template <class T>
__device__ uint4 Gather(const T* from, int64_t stride) {
  struct {
    T elements[Vector<T>::kSize];
  } gathered;
#pragma unroll
  for (int i = 0; i < Vector<T>::kSize; ++i) gathered.elements[i] = from[i * stride];
  return BitsAs<uint4>(gathered);
}

// The row is split where the gradient's vectors lie. Mostly the logits' lie there too.
template <class T, class Real>
__device__ void WriteDense(const GradientArgs& args, const RowOrder<Real>& order, T* out, int lane,
                           int lanes) {
  const T* in = static_cast<const T*>(args.logits.data) + order.from;
  const int64_t stride = args.logits.unit_stride;
  const Peeled<T> peeled(out, args.gradient.unit_stride, args.rules.vocabulary.size);
  const bool aligned = stride == 1 && IsAligned(in + peeled.head);
  const auto limit = static_cast<Real>(args.rules.clamp);
  const auto dense = [&](Real logit) {
    return order.scale * Clamped(order.factor * FastExp(logit - order.shift), limit);
  };
  const auto write = [&](int vector, uint4 bits) {
    Vector<T> values = Vector<T>::Unpack(bits);
#pragma unroll
    for (int i = 0; i < Vector<T>::kSize; ++i) values[i] = static_cast<Wide<T>>(dense(values[i]));
    values.Store(out + peeled.UnitOfVector(vector));
  };
  const auto on_vectors = [&](int first) {
    if (!aligned) {
#pragma unroll 1
      for (int vector = first; vector < Smaller(peeled.vectors, first + kLoads * lanes);
           vector += lanes) {
        write(vector, Gather(in + peeled.UnitOfVector(vector) * stride, stride));
      }
      return;
    }
    uint4 bits[kLoads] = {};
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
      const int vector = first + load * lanes;
      if (vector < peeled.vectors) bits[load] = LoadOnce(in + peeled.UnitOfVector(vector));
    }
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
      if (first + load * lanes < peeled.vectors) write(first + load * lanes, bits[load]);
    }
  };
  const auto on_edge = [&](int unit, T logit) {
    out[unit * args.gradient.unit_stride] = Narrow<T>(dense(Widen(logit)));
  };
  StreamRow(in, stride, peeled, lane, lanes, on_vectors, on_edge);
}

template <class T, class Real>
__global__ void __launch_bounds__(kRowThreads, sizeof(Real) == 8 ? 4 : 7)
    GradientKernel(const __grid_constant__ GradientArgs args, const RowSharing sharing,
                   const PatchStore<Real> store) {
  const int groups = sharing.groups();
  const int group = Lane() / sharing.lanes;
  const int lane = Lane() & (sharing.lanes - 1);
  const int64_t stride = args.gradient.unit_stride;
  Patch<Real>* patches = store.OfWarp(sharing.batch);
  for (int64_t first = ThreadInGrid() / kWarp * sharing.batch; first < sharing.rows;
       first += ThreadsInGrid() / kWarp * sharing.batch) {
    const RowOrder<Real> own =
        Prepare<T>(args, OwnedRow(args.cells, args.logits, sharing, first), sharing.team(),
                   patches + sharing.owned() * store.per_row);
    const unsigned kept = __ballot_sync(kAllLanes, own.patches > 0);
    __syncwarp();
    for (int base = 0; base < sharing.batch; base += groups) {
      const bool any_kept = kept >> base << (kWarp - groups) != 0;
      const RowOrder<Real> order = own.OfLane(base + group, any_kept);
      T* out = static_cast<T*>(args.gradient.data) + order.to;
      if (order.factor != 0) {
        WriteDense(args, order, out, lane, sharing.lanes);
      } else if (order.patches >= 0) {
        WriteZeros(out, stride, args.rules.vocabulary.size, lane, sharing.lanes);
      }
      if (!any_kept) continue;
      __syncwarp();  // Patches overwrite what other lanes wrote, while it is still in the cache.
      for (int i = lane; i < order.patches; i += sharing.lanes) {
        const Patch<Real> patch = patches[(base + group) * store.per_row + i];
        if (patch.unit >= 0) out[patch.unit * stride] = Narrow<T>(patch.value);
      }
    }
    __syncwarp();
  }
}

template <class T, class Real>
void LaunchGradient(const Stream& stream, const GradientArgs& args) {
  constexpr size_t kMostShared = 24 << 10;  // More would leave room for too few blocks.
  const Cells& cells = args.cells;
  const RowSharing sharing(stream.gpu(), cells, args.gradient, args.rules.vocabulary.size);
  PatchStore<Real> store{nullptr, (cells.frame_rows ? cells.width : 1) * cells.record_size +
                                      args.rules.extra_patches()};
  const size_t per_block = size_t{1} * kRowWarps * sharing.batch * store.per_row;
  Grid grid{sharing.blocks(), kRowThreads, per_block * sizeof(Patch<Real>)};
  Buffer<Patch<Real>> scratch;
  if (grid.shared_bytes > kMostShared) {
    grid = {std::min(grid.blocks.x, 4U * stream.gpu().multiprocessors), kRowThreads};
    scratch = Buffer<Patch<Real>>(stream.backend(), grid.blocks.x * per_block);
    store.global = scratch.get();
  }
  Launch(stream, GradientKernel<T, Real>, grid, args, sharing, store);
}

}  // namespace

void CudaLoss::Gradient(const GradientArgs& args) {
  VisitRowTypes(args.cells, args.logits,
                [&]<class T, class Real>(T, Real) { LaunchGradient<T, Real>(stream_, args); });
}

}  // namespace treadle::cuda
