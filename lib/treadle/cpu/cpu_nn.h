#pragma once

#include <algorithm>
#include <memory>

#include "treadle/backend/nn_kernels.h"
#include "treadle/base/parallel.h"

namespace treadle {

class BlockCache;

/// The kernels are defined in nn_*.cc. Activations are float32: on a CPU only products gain from
/// bfloat16.
class CpuNn final : public NnKernels {
 public:
  explicit CpuNn(Backend& backend) : backend_(backend) {}

  DType ActivationType(DType /*products*/) const override { return DType::kFloat32; }
  Tensor Empty(const Shape& shape, DType dtype) override;
  void Product(const TensorView& a, const TensorView& b, const TensorView& c,
               const GemmOptions& options) override;
  void Pointwise(const nn::PointwiseRule& rule, const TensorView& x, const TensorView& residual,
                 const TensorView& out) override;
  void PointwiseGradient(const nn::PointwiseRule& rule, const TensorView& x,
                         const TensorView& upstream, const TensorView& out) override;
  void MixRows(const RowMix& mix, const TensorView& x, const TensorView& out,
               bool accumulate) override;
  void AddColumnSums(const TensorView& x, float* sums) override;
  void Normalize(const NormArgs& args, const float* bias, float epsilon,
                 const TensorView& out) override;
  void NormalizeGradient(const NormArgs& args, const NormGradients& gradients) override;
  void Convolve(const ConvolutionArgs& args) override;
  void Gate(const TensorView& x, const TensorView& out) override;
  void Rank(const RankArgs& args) override;
  void Attend(const AttentionArgs& args, const TensorView& weights) override;
  void AttendGradient(const AttentionArgs& args, const TensorView& upstream,
                      const TensorView& qkv_gradient) override;
  void LstmCell(const LstmArgs& args, const TensorView& hidden) override;
  void LstmCellGradient(const LstmArgs& args, const TensorView& hidden_gradient,
                        float* cell_gradient, const TensorView& gates_gradient) override;
  void AdamW(const nn::AdamRule& rule, const nn::ParameterChunk* chunks, int count,
             float* norm) override;

 private:
  Backend& backend_;
  std::shared_ptr<BlockCache> cache_;
};

/// Heads [head, end_head) and queries [query, end_query) of one sequence.
struct AttentionTask {
  int sequence;
  int head;
  int end_head;
  int query;
  int end_query;
};

/// Rows cut into tasks by their shape alone, so that sums over tasks do not depend on the number of
/// threads.
class RowSpans {
 public:
  RowSpans(int64_t rows, int64_t width)
      : rows_(rows), each_(CeilDiv<int64_t>(kElements, std::max<int64_t>(width, 1))) {}

  int64_t count() const { return CeilDiv(rows_, each_); }

  /// Calls `body(task, first row, end row)` in parallel.
  template <class Body>
  void ForEach(const Body& body) const {
    ParallelFor(count(), [&](int64_t task, int /*thread*/) {
      body(task, task * each_, std::min(rows_, (task + 1) * each_));
    });
  }

 private:
  static constexpr int64_t kElements = 1 << 15;

  int64_t rows_;
  int64_t each_;
};

}  // namespace treadle
