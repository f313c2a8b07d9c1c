#pragma once

#include "cuda/stream.h"
#include "treadle/backend/joint_kernels.h"

namespace treadle::cuda {

/// joint.cu has the bookkeeping, hidden*.cu the arithmetic, and fused_scorer.cu has Fuse().
class CudaJoint final : public JointKernels {
 public:
  explicit CudaJoint(const Stream& stream) : stream_(stream) {}

  JointTiling Tiling(DType dtype, int hidden, int outputs) const override;
  bool CanWait() const override { return !stream_.capturing(); }
  void CountRows(const Cells& cells, const float* cutoffs, int64_t* first) override;
  void ListRows(const Cells& cells, const float* cutoffs, const int64_t* first, Span utterances,
                int64_t offset, std::span<int64_t> list) override;
  void Hidden(const HiddenInputs& inputs, const TensorView& hidden) override;
  void HiddenGradient(const HiddenInputs& inputs, const TensorView& gradient, void* encoder_sums,
                      void* predictor_sums) override;
  std::unique_ptr<FusedScorer> Fuse(const Cells& cells, const RowRules& rules,
                                    const TensorView& weight, const TensorView& bias) override;
  void SplitScales(const TensorView& scales, double* common) override;
  void Rescale(const TensorView& sums, const double* common) override;

 private:
  const Stream& stream_;
};

}  // namespace treadle::cuda
