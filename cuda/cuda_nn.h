#pragma once

#include "cuda/fused_attention.h"
#include "cuda/stream.h"
#include "treadle/backend/nn_kernels.h"

namespace treadle::cuda {

/// The kernels are defined in nn_*.cu. None but cuDNN's uses atomics, so each repeats bit for bit.
class CudaNn final : public NnKernels {
 public:
  explicit CudaNn(const Stream& stream) : stream_(stream) {}

  DType ActivationType(DType products) const override { return products; }
  // The device's pool recycles.
  Tensor Empty(const Shape& shape, DType dtype) override {
    return treadle::Empty(stream_.backend(), shape, dtype);
  }
  void Product(const TensorView& a, const TensorView& b, const TensorView& c,
               const GemmOptions& options) override {
    stream_.backend().Gemm(a, b, c, options);
  }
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
  /// Null if the call is one for the composed kernels.
  FusedAttention* Fused(const AttentionArgs& args);

  const Stream& stream_;
  std::unique_ptr<FusedAttention> fused_;
};

}  // namespace treadle::cuda
