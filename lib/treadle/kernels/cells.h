// The cells of a batch, and the small matrix that joins the three stages of a loss.
//
// Each cell (t, u) has a record of `record_size` numbers. The first `slots` are the scores of the
// outputs that the topology reads there; the sweep replaces them with their occupancies. The rest
// are the row's statistics, which the gradient needs again.
#pragma once

#include "treadle/kernels/math.h"
#include "treadle/schema/extent.h"

namespace treadle {

struct Utterance {
  int32_t frames;     ///< T. It is 0 if the device found the utterance bad: it then has no cells.
  int32_t labels;     ///< U.
  int64_t first_row;  ///< How many rows the utterances before it have, when rows are packed.
};

/// What one number of a record stands for.
enum class ColumnKind : int32_t {
  kNone,   ///< Nothing at this position. Its score is log zero.
  kToken,  ///< Token `unit`.
  kLabel,  ///< Token `unit`, emitted as a label: FastEmit and the delay penalty apply.
  kDuration,
  kMeanToken,
  kMaxToken,
  kMaxOther,
  kSumOther,
};

struct Column {
  ColumnKind kind = ColumnKind::kNone;
  int32_t unit = -1;
  /// The nearest columns of the utterance that read the same unit of the same row, or -1. Summing
  /// along this chain gives each unit's occupancy in a fixed order, with no atomics.
  int32_t previous = -1;
  int32_t next = -1;
};

struct Cell {
  int b;
  int t;
  int u;
};

/// All pointers are the device's.
struct Cells {
  int batch = 0;
  int frames = 0;     ///< The padded T.
  int positions = 0;  ///< The padded U + 1.
  int width = 0;      ///< Records per frame: `positions`, or the band's width.
  int slots = 0;
  int record_size = 0;
  bool frame_rows = false;  ///< The cells of a frame share one row, whose statistics the first has.
  DType real = DType::kFloat32;  ///< Of the records: float32 or float64.

  Utterance* utterances = nullptr;  ///< [batch]
  int32_t* labels = nullptr;        ///< [batch, positions], -1 from U on.
  Column* columns = nullptr;        ///< [batch, positions, record_size]
  Span* band = nullptr;             ///< [batch, frames] or null. Neither end ever falls.
  void* records = nullptr;          ///< [batch, frames, width, record_size]

  TREADLE_HD const int32_t* LabelsOf(int b) const { return labels + int64_t{b} * positions; }
  TREADLE_HD Column* ColumnsOf(int b) const {
    return columns + int64_t{b} * positions * record_size;
  }

  /// The positions that frame `t`, below the utterance's length, has.
  TREADLE_HD Span PositionsAt(int b, int t) const {
    return band != nullptr ? band[int64_t{b} * frames + t] : Span{0, utterances[b].labels + 1};
  }

  /// The positions of frame `t` that have a row of their own. Any `t` below `frames` will do.
  TREADLE_HD Span RowsAt(int b, int t) const {
    if (t >= utterances[b].frames) return {};
    const Span span = PositionsAt(b, t);
    return frame_rows ? span & Span{span.begin, span.begin + 1} : span;
  }

  /// How many packed rows come before frame `t`, which is at most the utterance's length.
  TREADLE_HD int64_t PackedRowsBefore(int b, int t) const {
    return utterances[b].first_row + int64_t{t} * (frame_rows ? 1 : utterances[b].labels + 1);
  }

  /// The cell's number among all [batch, frames, width] records.
  TREADLE_HD int64_t IndexOf(Cell cell) const {
    const int64_t frame = int64_t{cell.b} * frames + cell.t;
    return frame * width + cell.u - (band != nullptr ? band[frame].begin : 0);
  }

  TREADLE_HD Cell CellAt(int64_t index) const {
    const int64_t frame = index / width;
    return {static_cast<int>(frame / frames), static_cast<int>(frame % frames),
            static_cast<int>(index % width) + (band != nullptr ? band[frame].begin : 0)};
  }

  template <class Real>
  TREADLE_HD Real* RecordOf(Cell cell) const {
    return static_cast<Real*>(records) + IndexOf(cell) * record_size;
  }

  /// How many cells, from `cell` on, read the row of `cell`.
  TREADLE_HD int ReadersOf(Cell cell) const {
    return frame_rows ? PositionsAt(cell.b, cell.t).size() : 1;
  }
};

enum class RowLayout : int32_t {
  kPadded,  ///< [B, T, U + 1, V], or [B, T, 1, V] with frame rows.
  kBanded,  ///< [B, T, width, V]: row j of a frame is the band's position j.
  kPacked,  ///< [rows, V]: each utterance's T * (U + 1) rows, or T frame rows, one after another.
  kListed,  ///< [count, V]: row i belongs to the cell whose IndexOf() is `list[i]`; -1 is padding.
};

/// Logits, or their gradient.
struct Rows {
  void* data = nullptr;
  DType dtype = DType::kFloat32;
  RowLayout layout = RowLayout::kPadded;
  int64_t batch_stride = 0;
  int64_t frame_stride = 0;
  int64_t row_stride = 0;
  int64_t unit_stride = 1;
  /// The tensor's rows, padding included: per frame, or in all if it has 2 axes.
  int64_t count = 0;
  const int64_t* list = nullptr;

  /// Which of its frame's rows belongs to `cell`.
  TREADLE_HD int RowInFrame(const Cells& cells, Cell cell) const {
    if (cells.frame_rows) return 0;
    return layout == RowLayout::kBanded ? cell.u - cells.PositionsAt(cell.b, cell.t).begin : cell.u;
  }

  /// The offset in elements of row `row` of a frame. Not for listed rows.
  TREADLE_HD int64_t OffsetOf(const Cells& cells, int b, int t, int row) const {
    if (layout != RowLayout::kPacked) return b * batch_stride + t * frame_stride + row * row_stride;
    return (cells.PackedRowsBefore(b, t) + row) * row_stride;
  }
};

}  // namespace treadle
