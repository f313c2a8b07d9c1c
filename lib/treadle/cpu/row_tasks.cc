#include "treadle/cpu/row_tasks.h"

#include <algorithm>

#include "treadle/backend/host_memory.h"
#include "treadle/base/parallel.h"

namespace treadle {
namespace {

// How many of a tensor's rows, padding included, come before an item of a task or its end.
int64_t RowsBefore(const Cells& cells, const Rows& rows, int64_t item) {
  if (rows.layout == RowLayout::kListed) return item;
  if (rows.layout != RowLayout::kPacked) return item * rows.count;
  const auto b = static_cast<int>(item / cells.frames);
  if (b == cells.batch) return rows.count;
  const auto t = static_cast<int>(item % cells.frames);
  return cells.PackedRowsBefore(b, std::min(t, cells.utterances[b].frames));
}

}  // namespace

RowRun NextRun(const Cells& cells, const Rows& rows, const RowTask& task, int64_t& item) {
  const int64_t row = RowsBefore(cells, rows, item);
  if (rows.layout == RowLayout::kListed) {
    if (rows.list[item++] < 0) return {0, 0, row, 1, {}, 0};
    const Cell cell = cells.CellAt(rows.list[row]);
    const int64_t end = std::min(task.end, row + cells.RowsAt(cell.b, cell.t).end - cell.u);
    while (item < end && rows.list[item] == rows.list[item - 1] + 1) ++item;
    const auto count = static_cast<int>(item - row);
    return {cell.b, cell.t, row, count, {0, count}, cell.u};
  }
  const auto b = static_cast<int>(item / cells.frames);
  const auto t = static_cast<int>(item++ % cells.frames);
  const Span positions = cells.RowsAt(b, t);
  const int first = positions.size() > 0 ? rows.RowInFrame(cells, {b, t, positions.begin}) : 0;
  const auto count = static_cast<int>(RowsBefore(cells, rows, item) - row);
  return {b, t, row, count, {first, first + positions.size()}, positions.begin};
}

std::vector<RowTask> RowTasks(const Cells& cells, const Rows& rows, int outputs) {
  const bool listed = rows.layout == RowLayout::kListed;
  const int64_t items = listed ? rows.count : int64_t{cells.batch} * cells.frames;
  const int64_t per_frame = rows.layout == RowLayout::kPacked ? cells.positions : rows.count;
  const int64_t rows_per_item = listed || cells.frame_rows ? 1 : per_frame;
  const int64_t item_bytes = rows_per_item * std::max(outputs, kLeastRow) * SizeOf(rows.dtype);
  const int64_t least = CeilDiv<int64_t>(32 << 10, item_bytes);
  const int64_t most = CeilDiv<int64_t>(4 << 20, item_bytes);
  const int64_t size = std::clamp(items / (int64_t{8} * HostThreads()), least, most);
  std::vector<RowTask> tasks;
  for (int64_t item = 0; item < items; item += size)
    tasks.push_back({item, std::min(items, item + size)});
  return tasks;
}

TaskRows::TaskRows(const Cells& cells, const Rows& rows, int outputs)
    : cells_(cells),
      rows_(rows),
      outputs_(outputs),
      copied_(rows.unit_stride != 1 || outputs < kLeastRow),
      pitch_((copied_ ? std::max(outputs, kLeastRow) : rows.row_stride) * SizeOf(rows.dtype)) {}

void TaskRows::Open(const RowTask& task) {
  if (!copied_) return;
  task_ = task;
  first_row_ = RowsBefore(cells_, rows_, task.begin);
  const size_t bytes = (RowsBefore(cells_, rows_, task.end) - first_row_) * pitch_;
  if (copy_.size() < bytes) copy_.resize(bytes);
}

void TaskRows::Fetch(const RowTask& task, const std::function<bool(Cell)>& needed) {
  if (!copied_) return;
  Open(task);
  Span hull{INT32_MAX, 0};
  for (int64_t item = task.begin; item < task.end && !flat();) {
    const RowRun run = NextRun(cells_, rows_, task, item);
    for (int row = run.live.begin; row < run.live.end; ++row) {
      if (hull.contains(row) || !needed(run.CellOf(row))) continue;
      hull = {std::min(hull.begin, row), std::max(hull.end, row + 1)};
    }
  }
  Transfer(true, hull);
}

void TaskRows::PutBack() {
  if (copied_) Transfer(false, {0, flat() ? 0 : static_cast<int>(rows_.count)});
}

void TaskRows::Transfer(bool fetch, Span needed) {
  const int64_t pitch = pitch_ / SizeOf(dtype());
  // `row` is the first one's number, and `offset` its place in the tensor.
  const auto transfer = [&](int64_t row, int64_t offset, int64_t frames, int64_t count) {
    const Shape shape{frames, count, outputs_};
    const TensorView tensor{static_cast<char*>(rows_.data) + offset * SizeOf(dtype()),
                            dtype(),
                            {},
                            shape,
                            {rows_.frame_stride, rows_.row_stride, rows_.unit_stride}};
    const TensorView copy{Start({.row = row}), dtype(), {}, shape, {rows_.count * pitch, pitch, 1}};
    CopyOnHost(fetch ? copy : tensor, fetch ? tensor : copy);
  };
  if (flat()) {
    return transfer(first_row_, first_row_ * rows_.row_stride, 1,
                    RowsBefore(cells_, rows_, task_.end) - first_row_);
  }
  for (int64_t item = task_.begin; item < task_.end && needed.size() > 0;) {
    const auto b = static_cast<int>(item / cells_.frames);
    const auto t = static_cast<int>(item % cells_.frames);
    const int64_t frames = std::min<int64_t>(task_.end - item, cells_.frames - t);
    const int64_t live = std::clamp<int64_t>(cells_.utterances[b].frames - t, 0, frames);
    transfer(item * rows_.count + needed.begin, rows_.OffsetOf(cells_, b, t, needed.begin),
             fetch ? live : frames, needed.size());
    item += frames;
  }
}

}  // namespace treadle
