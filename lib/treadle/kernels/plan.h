// Checking a batch's lengths, labels and band where they live, and filling the tables of Cells.
// A backend calls the Check functions and then the others, in the order in which they stand here.
#pragma once

#include <string>

#include "treadle/kernels/cells.h"

namespace treadle {

/// A strided int32 or int64 tensor of one or two axes. A null one is absent.
struct Indices {
  const void* data = nullptr;
  bool wide = false;
  int64_t outer_stride = 0;
  int64_t inner_stride = 0;

  TREADLE_HD int64_t At(int outer, int inner = 0) const {
    const int64_t index = outer * outer_stride + inner * inner_stride;
    return wide ? static_cast<const int64_t*>(data)[index]
                : static_cast<const int32_t*>(data)[index];
  }
};

struct PlanArgs {
  Cells cells;  ///< Its tables are the result.
  Vocabulary vocabulary;
  Indices targets;  ///< Absent with users' schemas, where the caller supplies the columns.
  Indices logit_lengths;
  Indices target_lengths;
  Indices band_begin;
  Indices band_end;          ///< Absent: every frame has the band's whole width.
  int max_labels = 0;        ///< The width of `targets`.
  int64_t packed_rows = -1;  ///< How many rows there are, if they are packed.
  bool fill_columns = true;
  Output outputs[kMaxOutputs] = {};
};

/// What is wrong with one utterance.
struct Fault {
  enum Kind : int32_t { kNone, kFrames, kLabels, kPositions, kPackedRows, kLabel, kBand };
  Kind kind = kNone;
  int32_t utterance = 0;
  int32_t index = 0;  ///< The position or the frame.
  int64_t value = 0;
  int64_t limit = 0;
  int32_t blank = 0;
};

/// The message for a fault.
TREADLE_API std::string Describe(const Fault& fault);

/// Throws the batch's first fault. The indices must be in host memory; no table is touched.
void CheckOnHost(const PlanArgs& args);

/// How many packed rows utterance `b` takes. Lengths that are out of range take none.
TREADLE_HD int64_t PackedRows(const PlanArgs& args, int b) {
  const int64_t frames = args.logit_lengths.At(b);
  const int64_t labels = args.target_lengths.At(b);
  if (frames < 0 || frames > INT32_MAX || labels < 0 || labels > args.max_labels) return 0;
  return args.cells.frame_rows ? frames : frames * (labels + 1);
}

/// `first_row` is the sum of PackedRows() over the utterances before `b`.
TREADLE_HD Fault CheckLengths(const PlanArgs& args, int b, int64_t first_row) {
  const int64_t frames = args.logit_lengths.At(b);
  const int64_t labels = args.target_lengths.At(b);
  if (frames < 1 || frames > args.cells.frames) {
    return {Fault::kFrames, b, 0, frames, args.cells.frames};
  }
  if (labels < 0 || labels > args.max_labels)
    return {Fault::kLabels, b, 0, labels, args.max_labels};
  if (labels >= args.cells.positions)
    return {Fault::kPositions, b, 0, labels, args.cells.positions};
  const int64_t end = first_row + PackedRows(args, b);
  // Rows left over are a fault too: they are what padded logits look like when flattened.
  const bool last = b == args.cells.batch - 1;
  if (args.packed_rows >= 0 && (last ? end != args.packed_rows : end > args.packed_rows)) {
    return {Fault::kPackedRows, b, 0, end, args.packed_rows};
  }
  return {};
}

TREADLE_HD Fault CheckLabel(const PlanArgs& args, int b, int u) {
  if (args.targets.data == nullptr || IsLabel(args.vocabulary, args.targets.At(b, u))) return {};
  return {Fault::kLabel,        b, u, args.targets.At(b, u), args.vocabulary.tokens,
          args.vocabulary.blank};
}

TREADLE_HD int64_t BandEnd(const PlanArgs& args, int b, int t) {
  if (args.band_end.data != nullptr) return args.band_end.At(b, t);
  return Smaller<int64_t>(args.band_begin.At(b, t), INT32_MAX) + args.cells.width;
}

TREADLE_HD Fault CheckBand(const PlanArgs& args, int b, int t) {
  if (args.band_begin.data == nullptr) return {};
  const int64_t begin = args.band_begin.At(b, t);
  const int64_t end = BandEnd(args, b, t);
  const bool fits =
      begin >= 0 && begin < args.cells.positions && end >= begin && end - begin <= args.cells.width;
  const bool rises =
      t == 0 || (begin >= args.band_begin.At(b, t - 1) && end >= BandEnd(args, b, t - 1));
  return fits && rises ? Fault{} : Fault{Fault::kBand, b, t, begin, end};
}

/// The table's entry for an utterance that has passed every check. A bad one gets zeros.
TREADLE_HD Utterance MeasureUtterance(const PlanArgs& args, int b, int64_t first_row) {
  return {static_cast<int32_t>(args.logit_lengths.At(b)),
          static_cast<int32_t>(args.target_lengths.At(b)), first_row};
}

/// For each `u` below `cells.positions`, once `cells.utterances[b]` is set.
TREADLE_HD void FillLabel(const PlanArgs& args, int b, int u) {
  const bool present = args.targets.data != nullptr && u < args.cells.utterances[b].labels;
  args.cells.labels[int64_t{b} * args.cells.positions + u] =
      present ? static_cast<int32_t>(args.targets.At(b, u)) : -1;
}

/// For each `t` below `cells.frames`, if there is a band.
TREADLE_HD void FillBand(const PlanArgs& args, int b, int t) {
  const Utterance& utterance = args.cells.utterances[b];
  Span span;
  if (t < utterance.frames) {
    span = {static_cast<int>(args.band_begin.At(b, t)),
            static_cast<int>(Smaller<int64_t>(BandEnd(args, b, t), utterance.labels + 1))};
  }
  args.cells.band[int64_t{b} * args.cells.frames + t] = span;
}

/// For each `column` below (U + 1) * record_size, once the labels are filled.
TREADLE_HD void FillColumn(const PlanArgs& args, int b, int column) {
  const Cells& cells = args.cells;
  const int slot = column % cells.record_size;
  Column result;
  if (slot < cells.slots) {
    const OutputKind kind = args.outputs[slot].kind;
    result.unit = UnitOf(args.outputs[slot], args.vocabulary, cells.LabelsOf(b),
                         cells.utterances[b].labels, column / cells.record_size);
    if (result.unit >= 0)
      result.kind = kind == OutputKind::kLabel ? ColumnKind::kLabel : ColumnKind::kToken;
    if (kind == OutputKind::kDuration) result.kind = ColumnKind::kDuration;
    if (kind == OutputKind::kMeanToken) result.kind = ColumnKind::kMeanToken;
    if (kind == OutputKind::kMaxToken) result.kind = ColumnKind::kMaxToken;
    if (kind == OutputKind::kMaxOther) result.kind = ColumnKind::kMaxOther;
    if (kind == OutputKind::kSumOther) result.kind = ColumnKind::kSumOther;
  }
  cells.ColumnsOf(b)[column] = result;
}

/// For the same columns, once all of the utterance's have their kind and unit. No two calls write
/// the same field.
TREADLE_HD void LinkColumn(const Cells& cells, int b, int column) {
  Column* columns = cells.ColumnsOf(b);
  const int unit = columns[column].unit;
  if (unit < 0) return;
  const int first = cells.frame_rows ? 0 : column - column % cells.record_size;
  for (int earlier = column - 1; earlier >= first; --earlier) {
    if (columns[earlier].unit != unit) continue;
    columns[column].previous = earlier;
    columns[earlier].next = column;
    return;
  }
}

}  // namespace treadle
