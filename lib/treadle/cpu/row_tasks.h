// Sharing rows of logits among threads, and laying each thread's out for vectors.
#pragma once

#include <functional>
#include <vector>

#include "treadle/kernels/cells.h"

namespace treadle {

/// A task's rows are at least this long, so that one vector of any size fits in each.
inline constexpr int kLeastRow = 16;

/// The `Logit` of kernels/row.h.
template <class Real>
struct RowReader {
  const void* row;
  DType dtype;

  Real operator()(int unit) const { return LoadFloat<Real>(row, dtype, unit); }
};

/// Consecutive frames of the batch (b * frames + t), or consecutive entries of a list of rows.
struct RowTask {
  int64_t begin;
  int64_t end;
};

/// Rows that follow one another in a tensor. Those in `live` belong to cells that follow one
/// another too, from `first` on; the others are padding.
struct RowRun {
  int b;
  int t;
  int64_t row;  ///< How many of the tensor's rows come before the run.
  int count;
  Span live;
  int first;  ///< The position of row `live.begin`.

  Cell CellOf(int index) const { return {b, t, first + index - live.begin}; }
};

/// The run that starts at `item` of a task, which it moves past that run.
RowRun NextRun(const Cells& cells, const Rows& rows, const RowTask& task, int64_t& item);

/// Tasks of about a huge page of logits, so that threads seldom wait for each other's page faults,
/// or less if that would leave threads idle.
std::vector<RowTask> RowTasks(const Cells& cells, const Rows& rows, int outputs);

/// One thread's view of a tensor's rows, a task at a time. They stay where they are unless they are
/// strided or shorter than kLeastRow, and then the task works on a copy.
class TaskRows {
 public:
  TaskRows(const Cells& cells, const Rows& rows, int outputs);

  /// Turns to a task that will write the rows, or to one that will read those of the `needed`
  /// cells.
  void Open(const RowTask& task);
  void Fetch(const RowTask& task, const std::function<bool(Cell)>& needed);
  /// Ends a task that wrote the rows.
  void PutBack();

  DType dtype() const { return rows_.dtype; }
  bool copied() const { return copied_; }
  /// In bytes, from one row of a run to the next.
  int64_t pitch() const { return pitch_; }

  char* Start(const RowRun& run) {
    if (copied_) return copy_.data() + (run.row - first_row_) * pitch_;
    if (rows_.layout == RowLayout::kListed)
      return static_cast<char*>(rows_.data) + run.row * pitch_;
    return static_cast<char*>(rows_.data) +
           rows_.OffsetOf(cells_, run.b, run.t, 0) * SizeOf(dtype());
  }

 private:
  // Whether the tensor is one list of rows, which is copied whole. Otherwise only the `needed` rows
  // of each frame are.
  bool flat() const {
    return rows_.layout == RowLayout::kListed || rows_.layout == RowLayout::kPacked;
  }
  void Transfer(bool fetch, Span needed);

  const Cells& cells_;
  const Rows& rows_;
  int outputs_;
  bool copied_;
  int64_t pitch_;
  RowTask task_{};
  int64_t first_row_ = 0;
  std::vector<char> copy_;
};

}  // namespace treadle
