// What a device does for the tape of nn/. Internal: nn/ checks every argument first.
//
// Tensors are row-major and on the device, and are read as [rows, last axis]. "Activations" have
// the dtype that ActivationType() gives, or float32; those of one call share it. Spans are in host
// memory. No kernel's result depends on the number of threads or the order in which they run.
#pragma once

#include <span>

#include "treadle/backend/nn_options.h"
#include "treadle/backend/tensor.h"
#include "treadle/kernels/nn_math.h"

namespace treadle {

/// A sparse matrix by rows: row r has `terms[offsets[r]]` up to `terms[offsets[r + 1]]`.
struct RowMix {
  std::span<const int32_t> offsets;
  std::span<const nn::RowTerm> terms;
};

struct NormArgs {
  TensorView x;
  const float* gain;
  float* moments;  ///< [rows, 2]: the mean and 1 / deviation. Forward writes, backward reads.
};

struct NormGradients {
  TensorView upstream;
  TensorView x;
  bool accumulate;  ///< Whether to add to `x`. The other two are always added to.
  float* gain;
  float* bias;
};

struct AttentionArgs {
  nn::Heads heads;
  std::span<const int32_t> offsets;  ///< [B + 1]: where each sequence starts.
  TensorView qkv;                    ///< [rows, heads.row_width()]
  TensorView out;                    ///< [rows, heads * value_width]
  float* log_sums;                   ///< [rows, heads]. Forward writes these two, backward reads.
  bool cudnn;
  /// Optional, and read by the forward pass alone. nn::RelativePositions describes them.
  TensorView offset_keys{};
  TensorView offset_biases{};
};

/// Which input rows one row of a convolution reads: `row + tap` for each tap in [first, end).
struct TapRange {
  int32_t row;
  int32_t first;
  int32_t end;
};

struct ConvolutionArgs {
  std::span<const TapRange> rows;
  TensorView x;       ///< [rows, bins, channels or 1]
  TensorView weight;  ///< float32 [taps in time, taps across bins, channels]
  const float* bias;
  int stride;  ///< Across bins.
  nn::Nonlinearity function;
  TensorView out;  ///< [rows.size(), bins', channels]
};

/// One time step for [rows, H] cells, which are float32. Gates are [rows, 4 H], before their
/// nonlinearities.
struct LstmArgs {
  TensorView gates;
  const float* previous_cell;
  float* cell;
};

/// nn::Rank() describes these. There is at least one row.
struct RankArgs {
  nn::RankOptions options;
  TensorView x;
  std::span<const int32_t> picks;
  TensorView out;
};

class NnKernels {
 public:
  virtual ~NnKernels() = default;

  /// The dtype of activations in a model whose products are taken in `products`.
  virtual DType ActivationType(DType products) const = 0;
  /// treadle::Empty(), from memory that is recycled between steps.
  virtual Tensor Empty(const Shape& shape, DType dtype) = 0;
  /// Backend::Gemm() for a layer, with no extent of 0.
  virtual void Product(const TensorView& a, const TensorView& b, const TensorView& c,
                       const GemmOptions& options) = 0;

  /// out = residual + rule(x). `residual` is optional, and may be `out`.
  virtual void Pointwise(const nn::PointwiseRule& rule, const TensorView& x,
                         const TensorView& residual, const TensorView& out) = 0;
  /// out = upstream * the rule's slope at x.
  virtual void PointwiseGradient(const nn::PointwiseRule& rule, const TensorView& x,
                                 const TensorView& upstream, const TensorView& out) = 0;

  /// out (+)= mix times x. The two may differ in dtype if one is float32.
  virtual void MixRows(const RowMix& mix, const TensorView& x, const TensorView& out,
                       bool accumulate) = 0;
  virtual void AddColumnSums(const TensorView& x, float* sums) = 0;

  virtual void Normalize(const NormArgs& args, const float* bias, float epsilon,
                         const TensorView& out) = 0;
  virtual void NormalizeGradient(const NormArgs& args, const NormGradients& gradients) = 0;

  virtual void Convolve(const ConvolutionArgs& args) = 0;
  /// out [rows, n] = the first half of each row of x [rows, 2 n], times the second's sigmoid.
  virtual void Gate(const TensorView& x, const TensorView& out) = 0;
  virtual void Rank(const RankArgs& args) = 0;

  /// `weights` is optional: float32 [B, heads, longest, longest], zeroed by the caller.
  virtual void Attend(const AttentionArgs& args, const TensorView& weights) = 0;
  virtual void AttendGradient(const AttentionArgs& args, const TensorView& upstream,
                              const TensorView& qkv_gradient) = 0;

  virtual void LstmCell(const LstmArgs& args, const TensorView& hidden) = 0;
  /// `cell_gradient` arrives as that of `cell` and leaves as that of `previous_cell`.
  virtual void LstmCellGradient(const LstmArgs& args, const TensorView& hidden_gradient,
                                float* cell_gradient, const TensorView& gates_gradient) = 0;

  /// Writes the norm of all gradients to `norm`, updates the parameters if it is finite, and zeroes
  /// the gradients. `chunks` and `norm` are on the device.
  virtual void AdamW(const nn::AdamRule& rule, const nn::ParameterChunk* chunks, int count,
                     float* norm) = 0;
};

}  // namespace treadle
