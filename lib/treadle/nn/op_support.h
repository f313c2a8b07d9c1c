// What the operations' definitions share. Not installed.
#pragma once

#include <string_view>

#include "treadle/backend/nn_kernels.h"
#include "treadle/nn/tape.h"

namespace treadle::nn {

/// The same memory as [rows, last axis].
TensorView AsMatrix(const TensorView& tensor);

/// `tensor` itself if it has `dtype`, and otherwise a converted copy.
Tensor Convert(const Tape& tape, const Tensor& tensor, DType dtype);

/// Backend::Gemm(), for any extents.
void Multiply(const Tape& tape, const TensorView& a, const TensorView& b, const TensorView& c,
              const GemmOptions& options = {});

/// Gather() into a matrix of the caller's, which keeps float32 as it is, with no gradient. `from`
/// may be undefined if no row of it is asked for.
void CopyRows(const Tape& tape, const TensorView& from, std::span<const int> rows,
              const TensorView& to);

/// PositionalEncoding's rows for the positions `first`, `first + step` and so on, on the host.
Tensor Sinusoids(int64_t length, int64_t width, int64_t first = 0, int64_t step = 1);

/// These throw InvalidArgument with the operation's name.
void CheckActivation(const Tape& tape, std::string_view operation, const Variable& x);
void CheckSequences(const Tape& tape, std::string_view operation, const Sequences& x);
void CheckParameter(const Tape& tape, std::string_view operation, std::string_view name,
                    const Variable& parameter, const Shape& shape);
void CheckState(const Tape& tape, std::string_view operation, const TensorView& state,
                const Shape& shape);
void CheckNoGradient(const Tape& tape, std::string_view operation);

/// These throw OptionError.
void CheckAtLeast(std::string_view name, int64_t value, int64_t least);
void CheckDropout(double rate);
/// One head's share of `width`.
int HeadWidth(int width, int heads);

}  // namespace treadle::nn
