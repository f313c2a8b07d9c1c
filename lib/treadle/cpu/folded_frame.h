// The gradient's view of a row that all the cells of a frame read, as in CTC.
#pragma once

#include <algorithm>
#include <vector>

#include "treadle/kernels/row.h"

namespace treadle {

/// Sums a frame's occupancies by the unit that they read. RowGradient then does its scalar work
/// once per unit, not several times per position.
template <class Real>
class FoldedFrame {
 public:
  /// The site of a single cell that stands for all of `site`. It is valid until the next call.
  RowSite<Real> Fold(const Cells& cells, const RowRules& rules, int b, const RowSite<Real>& site) {
    if (b != utterance_) Index(cells, rules, b);
    std::fill(record_.begin(), record_.end(), 0);
    Real blank = 0;  // Every position reads it, so its sum is kept out of memory.
    const int end = first_read_[site.own.end / cells.record_size];
    for (int i = first_read_[site.own.begin / cells.record_size]; i < end; ++i) {
      const Read read = reads_[i];
      const Real occupancy = read.emphasis * site.records[read.column - site.own.begin];
      if (read.slot == 0) {
        blank += occupancy;
      } else {
        record_[read.slot] += occupancy;
      }
    }
    record_[0] = blank;
    return {record_.data(), columns_.data(), {0, static_cast<int>(columns_.size())}, site.label};
  }

 private:
  struct Read {
    int column;
    int slot;  // In the folded record, where the blank is first.
    Real emphasis;
  };

  void Index(const Cells& cells, const RowRules& rules, int b) {
    utterance_ = b;
    columns_ = {{ColumnKind::kToken, rules.vocabulary.blank}};
    reads_.clear();
    first_read_.clear();
    std::vector<int> slots((cells.utterances[b].labels + 1) * cells.record_size);
    for (int i = 0; i < std::ssize(slots); ++i) {
      if (i % cells.record_size == 0) first_read_.push_back(static_cast<int>(reads_.size()));
      const Column& column = cells.ColumnsOf(b)[i];
      if (column.kind == ColumnKind::kNone) continue;
      if (column.previous >= 0) {
        slots[i] = slots[column.previous];
      } else if (column.unit != rules.vocabulary.blank) {
        slots[i] = static_cast<int>(columns_.size());
        // A label's emphasis is already in the sum.
        columns_.push_back(
            {column.kind == ColumnKind::kLabel ? ColumnKind::kToken : column.kind, column.unit});
      }
      reads_.push_back({i, slots[i], rules.Emphasised(column, Real{1})});
    }
    first_read_.push_back(static_cast<int>(reads_.size()));
    record_.resize(columns_.size());
  }

  int utterance_ = -1;
  std::vector<Read> reads_;      // In the order of their columns.
  std::vector<int> first_read_;  // Of each position, and then their end.
  std::vector<Column> columns_;
  std::vector<Real> record_;
};

}  // namespace treadle
