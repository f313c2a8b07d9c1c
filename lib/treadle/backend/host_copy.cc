// Copies between views of host memory, with any strides.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#include "treadle/backend/host_memory.h"
#include "treadle/base/check.h"
#include "treadle/base/parallel.h"
#include "treadle/kernels/math.h"

namespace treadle {
namespace {

struct Axis {
  int64_t extent = 1;
  int64_t to = 0;  // The two strides.
  int64_t from = 0;
};

// A copy's loops, from the innermost out. The first is the destination's fastest axis, and the
// second is the source's if that is another.
using Axes = std::array<Axis, Shape::kMaxRank>;

Axes AxesOf(const TensorView& to, const TensorView& from) {
  Axes axes;
  auto end = axes.begin();
  for (int axis = 0; axis < to.rank(); ++axis) {
    if (to.shape[axis] > 1) *end++ = {to.shape[axis], to.strides[axis], from.strides[axis]};
  }
  for (auto axis = axes.begin(); axis < end; ++axis) {
    std::iter_swap(axis, std::ranges::min_element(
                             axis, end, {}, [](const Axis& other) { return std::abs(other.to); }));
  }
  // Axes that follow one another on both sides are one.
  for (auto axis = axes.begin(); axis + 1 < end;) {
    if (axis[1].to == axis->to * axis->extent && axis[1].from == axis->from * axis->extent) {
      axis->extent *= axis[1].extent;
      std::move(axis + 2, end, axis + 1);
      *--end = {};
    } else {
      ++axis;
    }
  }
  for (auto axis = axes.begin() + 2; axis < end; ++axis) {
    if (axis->from == 1) std::swap(*axis, axes[1]);
  }
  return axes;
}

template <class To, class From>
To Converted(From value) {
  if constexpr (std::is_same_v<To, From> || std::is_integral_v<To>) {
    return static_cast<To>(value);
  } else {
    return Narrow<To>(Widen(value));
  }
}

template <class To, class From>
void CopyRows(To* to, const From* from, Axis columns, Axis rows) {
  for (int64_t row = 0; row < rows.extent; ++row, to += rows.to, from += rows.from) {
    if (columns.to == 1 && columns.from == 1) {  // The compiler vectorises this one.
      for (int64_t i = 0; i < columns.extent; ++i) to[i] = Converted<To>(from[i]);
    } else {
      for (int64_t i = 0; i < columns.extent; ++i) {
        to[i * columns.to] = Converted<To>(from[i * columns.from]);
      }
    }
  }
}

// Transpose() moves tiles of this size, which the compiler shuffles in registers.
constexpr int kTileColumns = 8;
constexpr int kTileRows = 16;

// The source's columns and the destination's rows are contiguous, and hold at least one tile. The
// last tile of each overlaps the one before it.
template <class T>
void Transpose(T* to, const T* from, Axis columns, Axis rows) {
  for (int64_t column = 0; column < columns.extent; column += kTileColumns) {
    column = std::min(column, columns.extent - kTileColumns);
    for (int64_t row = 0; row < rows.extent; row += kTileRows) {
      row = std::min(row, rows.extent - kTileRows);
      const T* in = from + column * columns.from + row;
      for (int j = 0; j < kTileColumns; ++j)
        __builtin_prefetch(in + (2 * kTileColumns + j) * columns.from);
      T tile[kTileRows][kTileColumns];
      for (int i = 0; i < kTileRows; ++i) {
        for (int j = 0; j < kTileColumns; ++j) tile[i][j] = in[j * columns.from + i];
      }
      for (int i = 0; i < kTileRows; ++i)
        std::memcpy(to + (row + i) * rows.to + column, tile[i], sizeof tile[i]);
    }
  }
}

// Each thread takes whole blocks of the first two axes, which fit in the cache.
template <class To, class From>
void CopyBlocks(To* to, const From* from, const Axes& axes) {
  constexpr int64_t kBlock = 1 << 16;
  const bool crossed = axes[1].extent > 1 && std::abs(axes[1].from) < std::abs(axes[0].from);
  const int64_t width = std::min(axes[0].extent, crossed ? 512 : kBlock);
  const int64_t height = std::min(axes[1].extent, kBlock / width);
  Axes blocks = axes;
  blocks[0] = {CeilDiv(axes[0].extent, width), axes[0].to * width, axes[0].from * width};
  blocks[1] = {CeilDiv(axes[1].extent, height), axes[1].to * height, axes[1].from * height};
  int64_t count = 1;
  for (const Axis& axis : blocks) count *= axis.extent;

  ParallelRanges(count, kBlock / (width * height), [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      To* out = to;
      const From* in = from;
      std::array<int64_t, Shape::kMaxRank> index{};
      for (int64_t axis = 0, rest = block; rest > 0; rest /= blocks[axis++].extent) {
        index[axis] = rest % blocks[axis].extent;
        out += index[axis] * blocks[axis].to;
        in += index[axis] * blocks[axis].from;
      }
      Axis columns = axes[0];
      Axis rows = axes[1];
      columns.extent = std::min(width, columns.extent - index[0] * width);
      rows.extent = std::min(height, rows.extent - index[1] * height);
      if constexpr (std::is_same_v<To, From>) {
        if (columns.to == 1 && rows.from == 1 && columns.extent >= kTileColumns &&
            rows.extent >= kTileRows) {
          Transpose(out, in, columns, rows);
          continue;
        }
      }
      CopyRows(out, in, columns, rows);
    }
  });
}

template <class Visitor>
void VisitInteger(DType dtype, Visitor&& visit) {
  if (dtype == DType::kInt32) visit(int32_t{});
  if (dtype == DType::kInt64) visit(int64_t{});
  if (dtype == DType::kUInt8) visit(uint8_t{});
}

}  // namespace

void CopyOnHost(const TensorView& to, const TensorView& from) {
  if (to.shape != from.shape || IsFloat(to.dtype) != IsFloat(from.dtype)) {
    Fail("cannot copy {} {} into {} {}", NameOf(from.dtype), ToString(from.shape), NameOf(to.dtype),
         ToString(to.shape));
  }
  if (!to.defined() || to.elements() == 0) return;
  const auto copy = [&]<class To, class From>(To, From) {
    CopyBlocks(to.as<To>(), from.as<const From>(), AxesOf(to, from));
  };
  if (IsFloat(to.dtype)) {
    VisitFloat(to.dtype,
               [&](auto out) { VisitFloat(from.dtype, [&](auto in) { copy(out, in); }); });
  } else {
    VisitInteger(to.dtype,
                 [&](auto out) { VisitInteger(from.dtype, [&](auto in) { copy(out, in); }); });
  }
}

}  // namespace treadle
