// One pass of the fused joint over a batch.
//
// Rows are taken in tiles from a compact list: all the valid ones going forward, and going back
// only those that hold enough occupancy. Utterances are taken in groups, so that copies of the
// inputs and the sums of their gradients fit the scratch budget too.
#pragma once

#include <algorithm>
#include <bit>
#include <vector>

#include "treadle/backend/joint_kernels.h"
#include "treadle/loss/job.h"

namespace treadle {

/// `cutoffs` are null in the forward pass.
class JointTiles {
 public:
  JointTiles(const Job& job, const Joint& joint, const float* cutoffs)
      : job_(job),
        backend_(job.backend()),
        kernels_(job.kernels().joint()),
        joint_(joint),
        cutoffs_(cutoffs),
        hidden_size_(static_cast<int>(joint.weight.shape[1])),
        outputs_(job.rules().vocabulary.size),
        tiling_(kernels_.Tiling(joint.encoder.dtype, hidden_size_, outputs_)) {
    outputs_ = static_cast<int>(RoundUp(outputs_, tiling_.output_multiple));
    const Tensor weight = PadOutputs(joint.weight, tiling_.product);
    weight_ = Operand(tiling_.transpose_weight ? Tensor{weight.Transposed()} : weight);
    if (joint.bias.defined()) {
      bias_ = joint.bias.shape[0] < outputs_ ? PadOutputs(joint.bias, tiling_.logits)
                                             : Place(backend_, joint.bias, tiling_.logits);
    }
    if (joint.dropout > 0) seed_ = Place(backend_, joint.seed, DType::kInt64);
    if (cutoffs == nullptr) fused_ = kernels_.Fuse(job.cells(), job.rules(), weight_, bias_);
    CountRows();
    FitBudget();
    list_ = Buffer<int64_t>(backend_, capacity_);
    if (fused_) return;
    hidden_ = Matrix(capacity_, hidden_size_, tiling_.product);
    logits_ = Matrix(capacity_, outputs_, tiling_.logits);
  }

  const JointTiling& tiling() const { return tiling_; }
  /// V as the products take it.
  int outputs() const { return outputs_; }
  int64_t capacity() const { return capacity_; }

  std::vector<Span> Groups() const {
    std::vector<Span> groups;
    const int batch = job_.cells().batch;
    for (int b = 0; b < batch; b += group_size_)
      groups.push_back({b, std::min(batch, b + group_size_)});
    return groups;
  }

  // The forward pass over a group.
  void Score(Span group) {
    if (fused_)
      return ForEachList(group, [&](const HiddenInputs& inputs) { fused_->Score(inputs); });
    ForEach(group, [&](const HiddenInputs&, const TensorView&, const TensorView& logits) {
      job_.kernels().Score(job_.cells(), job_.rules(), RowsOf(logits));
    });
  }

  // Calls `visit(inputs, hidden, logits)` for each tile of the group.
  template <class Visitor>
  void ForEach(Span group, const Visitor& visit) {
    ForEachList(group, [&](const HiddenInputs& inputs) {
      const TensorView hidden = hidden_.Slice(0, 0, inputs.count);
      const TensorView logits = logits_.Slice(0, 0, inputs.count);
      kernels_.Hidden(inputs, hidden);
      backend_.Gemm(hidden, tiling_.transpose_weight ? weight_ : weight_.Transposed(), logits,
                    {.bias = bias_});
      visit(inputs, hidden, logits);
    });
  }

  // A matrix whose rows are padded to the backend's alignment.
  Tensor Matrix(int64_t rows, int64_t columns, DType dtype) const {
    Tensor matrix = Empty(backend_, {rows, RoundUp(columns, tiling_.pitch_multiple)}, dtype);
    matrix.shape[1] = columns;
    return matrix;
  }

  // The weight as a [V, H] operand.
  Tensor Weight() const { return tiling_.transpose_weight ? Operand({joint_.weight}) : weight_; }

  Rows RowsOf(const TensorView& tile) const {
    return {.data = tile.data,
            .dtype = tile.dtype,
            .layout = RowLayout::kListed,
            .row_stride = tile.strides[0],
            .count = tile.shape[0],
            .list = list_.get()};
  }

 private:
  // What the rows of a tile of about this many are a multiple of. Libraries search for a kernel for
  // each new shape, and the rows that matter differ in every batch, so an octave has 64 heights.
  int64_t RowMultiple(int64_t rows) const {
    const auto octave = static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(rows, 0)));
    return std::max<int64_t>(tiling_.row_multiple, octave / 64);
  }
  int64_t HeightFor(int64_t rows) const { return RoundUp(rows, RowMultiple(rows)); }

  // Calls `visit(inputs)` with the list of each tile of the group.
  template <class Visitor>
  void ForEachList(Span group, const Visitor& visit) {
    const Tensor encoder = Aligned(joint_.encoder.Slice(0, group.begin, group.end));
    const Tensor predictor = Aligned(joint_.predictor.Slice(0, group.begin, group.end));
    HiddenInputs inputs{.cells = job_.cells(),
                        .list = list_.get(),
                        .encoder = encoder.data,
                        .predictor = predictor.data,
                        .dtype = tiling_.product,
                        .first_utterance = group.begin,
                        .predictor_rows = static_cast<int>(predictor.shape[1]),
                        .size = hidden_size_,
                        .activation = joint_.activation,
                        .dropout = Dropout::WithRate(joint_.dropout),
                        .seed = seed_.as<int64_t>()};
    const int64_t rows = rows_before_[group.end] - rows_before_[group.begin];
    for (int64_t offset = 0; offset < rows; offset += capacity_) {
      inputs.count = static_cast<int>(std::min(capacity_, HeightFor(rows - offset)));
      kernels_.ListRows(job_.cells(), cutoffs_, first_.as<int64_t>(), group, offset,
                        {list_.get(), static_cast<size_t>(inputs.count)});
      visit(inputs);
    }
  }

  Tensor Aligned(const TensorView& input) const {
    const bool aligned = reinterpret_cast<uintptr_t>(input.data) % 16 == 0;
    return aligned ? Place(backend_, input, tiling_.product)
                   : CopyTo(backend_, input, tiling_.product);
  }

  // `input` itself, or a copy with zeros for the outputs that the products add.
  Tensor PadOutputs(const TensorView& input, DType dtype) const {
    Shape shape = input.shape;
    if (shape[0] == outputs_) return {input};
    shape[0] = outputs_;
    Tensor padded = Zeros(backend_, shape, dtype);
    backend_.Copy(padded.Slice(0, 0, input.shape[0]), input);
    return padded;
  }

  Tensor Operand(const Tensor& matrix) const {
    const auto address = reinterpret_cast<uintptr_t>(matrix.data);
    if (matrix.dtype == tiling_.product && matrix.contiguous() && address % 16 == 0 &&
        matrix.shape[1] % tiling_.pitch_multiple == 0) {
      return {matrix.Reshaped(matrix.shape), matrix.storage};
    }
    Tensor copy = Matrix(matrix.shape[0], matrix.shape[1], tiling_.product);
    backend_.Copy(copy, matrix);
    return copy;
  }

  // This is the pass's one wait for the device. If it may not wait, it allows for every row, and
  // the tiles past the real count are all padding.
  void CountRows() {
    const Cells& cells = job_.cells();
    first_ = Empty(backend_, {int64_t{cells.batch} * cells.frames + 1}, DType::kInt64);
    kernels_.CountRows(cells, cutoffs_, first_.as<int64_t>());
    if (kernels_.CanWait()) {
      TensorView starts = first_;
      starts.shape[0] = cells.batch + 1;
      starts.strides[0] = cells.frames;
      rows_before_ = ToVector<int64_t>(backend_, starts);
      return;
    }
    for (int64_t b = 0; b <= cells.batch; ++b) {
      rows_before_.push_back(b * cells.frames * (cells.frame_rows ? 1 : cells.width));
    }
  }

  // What the copies of the weight leave is shared between the group and the tile. Each takes its
  // least, one utterance or a few rows, even if that is more.
  void FitBudget() {
    const bool backward = cutoffs_ != nullptr;
    const int64_t product = SizeOf(tiling_.product);
    const int64_t sums = backward ? SizeOf(tiling_.sums) : 0;
    const int64_t hidden = RoundUp(hidden_size_, tiling_.pitch_multiple);
    const int64_t outputs = RoundUp(outputs_, tiling_.pitch_multiple);
    const int64_t weights =
        hidden * outputs *
        (product * (fused_ || (backward && tiling_.transpose_weight) ? 2 : 1) + sums);
    int64_t left = static_cast<int64_t>(job_.scratch_budget()) - weights - first_.bytes();

    const int64_t utterance =
        (joint_.encoder.shape[1] + joint_.predictor.shape[1]) * hidden * (product + sums);
    group_size_ =
        static_cast<int>(std::clamp<int64_t>(left / 3 / utterance, 1, job_.cells().batch));
    left -= group_size_ * utterance;
    // A very large weight or utterance would leave tiles too low to be fast, and save little.
    if (!job_.loss().options().scratch_budget)
      left = std::max(left, static_cast<int64_t>(job_.scratch_budget() / 2));

    // Tiles of one dtype are overwritten by their gradients. Fused rows are small, so they come in
    // long lists.
    const int64_t element =
        product + (tiling_.product == tiling_.logits ? 0 : SizeOf(tiling_.logits));
    const int64_t row =
        sizeof(int64_t) + (fused_ ? fused_->row_bytes() : product + (hidden + outputs) * element);
    const int64_t wanted =
        std::min<int64_t>(fused_ ? 1 << 21 : tiling_.rows, HeightFor(rows_before_.back()));
    const int64_t fitting = left / row / RowMultiple(left / row) * RowMultiple(left / row);
    capacity_ = std::max<int64_t>(std::min(wanted, fitting) / tiling_.row_multiple, 1) *
                tiling_.row_multiple;
  }

  const Job& job_;
  Backend& backend_;
  JointKernels& kernels_;
  const Joint& joint_;
  const float* cutoffs_;
  int hidden_size_;
  int outputs_;
  JointTiling tiling_;
  Tensor first_;
  std::vector<int64_t> rows_before_;  // [B + 1]
  int group_size_ = 1;
  int64_t capacity_ = 0;
  Buffer<int64_t> list_;
  Tensor hidden_;
  Tensor logits_;
  Tensor weight_;
  Tensor bias_;
  Tensor seed_;
  std::unique_ptr<FusedScorer> fused_;
};

}  // namespace treadle
