// How the score and gradient kernels share out rows of logits.
//
// A warp takes a batch of consecutive rows. Each lane owns one of them, and does its scalar work:
// finding the cell, and everything in kernels/row.h. In between, groups of lanes stream the rows
// one after another in 16-byte accesses. Where the cells of a frame share a row, the scalar work is
// as long as the transcript, so the batch is one row and the whole warp owns it.
#pragma once

#include <bit>

#include "cuda/launch.cuh"
#include "cuda/tuning.h"
#include "treadle/kernels/row.h"

namespace treadle::cuda {

inline constexpr int kRowThreads = 128;
inline constexpr int kRowWarps = kRowThreads / kWarp;
/// How many 16-byte loads a lane issues before it uses the first.
inline constexpr int kLoads = 4;

/// The `Team` of kernels/team.h: one lane, or the whole warp.
struct LaneTeam {
  int size;
  int rank;

  template <class Real>
  __device__ Real Sum(Real value) const {
    return size > 1 ? WarpSum(value) : value;
  }
};

struct RowSharing {
  int64_t rows;  ///< All the tensor's, padding included.
  int batch;     ///< Rows that a warp takes at once: a multiple of groups().
  int lanes;     ///< That stream one row: a power of two.
  int owners;    ///< Lanes that own one row: 1 or the whole warp.

  RowSharing(const Gpu& gpu, const Cells& cells, const Rows& tensor, int outputs)
      : rows(tensor.count), batch(1), lanes(kWarp), owners(cells.frame_rows ? kWarp : 1) {
    if (tensor.layout == RowLayout::kPadded || tensor.layout == RowLayout::kBanded) {
      rows *= int64_t{cells.batch} * cells.frames;
    }
    if (cells.frame_rows) return;
    const auto loads = CeilDiv<uint64_t>(uint64_t{1} * outputs * SizeOf(tensor.dtype), 16 * kLoads);
    // If rows lie closer together than a row's outputs do, neighbouring lanes take one each.
    const bool across = tensor.unit_stride > 1 && tensor.row_stride < tensor.unit_stride;
    lanes = across ? 1 : static_cast<int>(std::bit_ceil(std::min<uint64_t>(loads, kWarp)));
    lanes = std::bit_floor<unsigned>(Tuning("TREADLE_CUDA_ROW_LANES", lanes, 1, kWarp));
    // Larger batches spread the scalar work better, and smaller ones leave a shorter tail.
    // A row's scalar work is more instructions than 2 KiB of logits are, so even a tile of the
    // joint, with a few hundred rows per multiprocessor, must share it out.
    const int64_t fair = std::clamp<int64_t>(rows / (64 * gpu.multiprocessors), 1, 16);
    batch = Tuning("TREADLE_CUDA_ROW_BATCH", static_cast<int>(fair), 1, kWarp);
    batch = CeilDiv(batch, groups()) * groups();
  }

  TREADLE_HD int groups() const { return kWarp / lanes; }
  unsigned blocks() const { return BlocksFor(rows, batch * kRowWarps); }

  /// Which of the batch's rows this lane owns. It may be past the batch's end.
  __device__ int owned() const { return owners > 1 ? 0 : Lane(); }
  __device__ LaneTeam team() const { return {owners, owners > 1 ? Lane() : 0}; }
};

/// One row of a tensor.
struct RowPlace {
  bool exists = false;
  bool live = false;  ///< It belongs to `cell`, and is not padding.
  Cell cell{};
  int64_t row = 0;  ///< In its frame, or in a tensor of two axes.

  __device__ int64_t OffsetIn(const Cells& cells, const Rows& rows) const {
    const bool flat = rows.layout == RowLayout::kPacked || rows.layout == RowLayout::kListed;
    return flat ? row * rows.row_stride
                : rows.OffsetOf(cells, cell.b, cell.t, static_cast<int>(row));
  }
};

/// The row that this lane owns, in the batch that begins at row `first`.
__device__ inline RowPlace OwnedRow(const Cells& cells, const Rows& rows, const RowSharing& sharing,
                                    int64_t first) {
  const int64_t index = first + sharing.owned();
  if (sharing.owned() >= sharing.batch || index >= sharing.rows) return {};
  RowPlace place{.exists = true, .row = index};
  Cell& cell = place.cell;
  if (rows.layout == RowLayout::kListed) {
    place.live = rows.list[index] >= 0;
    if (place.live) cell = cells.CellAt(rows.list[index]);
    return place;
  }
  if (rows.layout == RowLayout::kPacked) {
    cell.b =
        FirstWhere(cells.batch, [&](int b) { return cells.utterances[b].first_row > index; }) - 1;
    const Utterance utterance = cells.utterances[cell.b];
    const int per_frame = cells.frame_rows ? 1 : utterance.labels + 1;
    cell.t =
        static_cast<int>(Smaller<int64_t>((index - utterance.first_row) / per_frame, INT32_MAX));
    cell.u = static_cast<int>((index - utterance.first_row) % per_frame);
  } else {
    const int64_t frame = index / rows.count;
    place.row = index - frame * rows.count;
    cell = {static_cast<int>(frame / cells.frames), static_cast<int>(frame % cells.frames),
            static_cast<int>(place.row)};
  }
  const Span positions = cells.RowsAt(cell.b, cell.t);
  if (cells.frame_rows || rows.layout == RowLayout::kBanded) cell.u += positions.begin;
  place.live = positions.contains(cell.u);
  return place;
}

/// A row split at 16-byte boundaries: `head` elements, whole vectors, and the rest. The elements
/// outside the vectors are its edges. A row whose stride is not 1 is all edges.
template <class T>
struct Peeled {
  static constexpr int kSize = Vector<T>::kSize;
  int head;
  int vectors;
  int edges;

  __device__ Peeled(const T* row, int64_t stride, int count) {
    const auto to_boundary =
        static_cast<int>((0 - reinterpret_cast<uintptr_t>(row)) % 16 / sizeof(T));
    head = stride == 1 ? Smaller(to_boundary, count) : count;
    vectors = static_cast<int>(static_cast<unsigned>(count - head) / kSize);
    edges = count - vectors * kSize;
  }

  __device__ int UnitOfVector(int vector) const { return head + vector * kSize; }
  __device__ int UnitOfEdge(int edge) const { return edge < head ? edge : edge + vectors * kSize; }
};

/// Takes lane `lane` of `lanes` through its share of a row. `on_vectors(first)` loads and uses
/// vectors `first + i * lanes` for i below kLoads, those that exist. `on_edge(unit, value)` is
/// given each edge; the first is loaded beforehand, so that it costs no second trip to memory.
template <class T, class OnVectors, class OnEdge>
__device__ void StreamRow(const T* row, int64_t stride, const Peeled<T>& peeled, int lane,
                          int lanes, const OnVectors& on_vectors, const OnEdge& on_edge) {
  const auto load = [&](int edge) {
    return edge < peeled.edges ? row[peeled.UnitOfEdge(edge) * stride] : T{};
  };
  T value = load(lane);
#pragma unroll 1
  for (int first = lane; first < peeled.vectors; first += kLoads * lanes) on_vectors(first);
#pragma unroll 1
  for (int edge = lane; edge < peeled.edges; edge += lanes) {
    const T next = load(edge + lanes);
    on_edge(peeled.UnitOfEdge(edge), value);
    value = next;
  }
}

/// A vector that will not be read again, so the caches may drop it first.
template <class T>
__device__ uint4 LoadOnce(const T* from) {
  return __ldcs(reinterpret_cast<const uint4*>(from));
}

/// Calls `visit(T{}, Real{})` with the types of the logits and of the records.
template <class Visitor>
void VisitRowTypes(const Cells& cells, const Rows& logits, const Visitor& visit) {
  VisitFloat(logits.dtype, [&]<class T>(T element) {
    if (cells.real == DType::kFloat64) return visit(element, double{});
    visit(element, Wide<T>{});
  });
}

}  // namespace treadle::cuda
