#include "treadle/nn/op_support.h"

#include "treadle/base/check.h"

namespace treadle::nn {
namespace {

bool IsDenseOn(const Tape& tape, const Tensor& tensor) {
  return tensor.defined() && tensor.contiguous() && tensor.device == tape.backend().device();
}

}  // namespace

TensorView AsMatrix(const TensorView& tensor) {
  const int64_t width = tensor.shape[tensor.rank() - 1];
  return tensor.Reshaped({tensor.elements() / width, width});
}

Tensor Convert(const Tape& tape, const Tensor& tensor, DType dtype) {
  if (tensor.dtype == dtype) return tensor;
  Tensor copy = tape.Empty(tensor.shape, dtype);
  tape.backend().Copy(copy, tensor);
  return copy;
}

void Multiply(const Tape& tape, const TensorView& a, const TensorView& b, const TensorView& c,
              const GemmOptions& options) {
  // An empty sum arises only in the gradient of a weight, which is added to.
  if (a.elements() > 0 && b.elements() > 0) tape.backend().nn().Product(a, b, c, options);
}

void CheckActivation(const Tape& tape, std::string_view operation, const Variable& x) {
  const Tensor& value = x.value;
  if (IsDenseOn(tape, value) && x.width() > 0 &&
      (value.dtype == tape.dtype() || value.dtype == DType::kFloat32)) {
    return;
  }
  Fail("{}: an input is {} {} on {}; expected row-major {} on {}, at least 1 wide", operation,
       NameOf(value.dtype), ToString(value.shape), ToString(value.device), NameOf(tape.dtype()),
       ToString(tape.backend().device()));
}

void CheckSequences(const Tape& tape, std::string_view operation, const Sequences& x) {
  CheckActivation(tape, operation, x.rows);
  Require(x.rows.rows() == x.packing.rows(), "{}: the input has {} rows, but its lengths sum to {}",
          operation, x.rows.rows(), x.packing.rows());
}

void CheckParameter(const Tape& tape, std::string_view operation, std::string_view name,
                    const Variable& parameter, const Shape& shape) {
  const Tensor& value = parameter.value;
  if (value.shape != shape) {
    Fail("{}: {} has the shape {}, but the input calls for {}", operation, name,
         ToString(value.shape), ToString(shape));
  }
  Require(IsDenseOn(tape, value) && (!parameter.gradient || parameter.gradient->persistent) &&
              (value.dtype == DType::kFloat32 || value.rank() == 2),
          "{}: {} is not a parameter on the tape's device", operation, name);
}

void CheckState(const Tape& tape, std::string_view operation, const TensorView& state,
                const Shape& shape) {
  const Device device = tape.backend().device();
  if (state.shape == shape && state.dtype == DType::kFloat32 && state.device == device) return;
  Fail("{}: the state is {} {} on {}; expected float32 {} on {}", operation, NameOf(state.dtype),
       ToString(state.shape), ToString(state.device), ToString(shape), ToString(device));
}

void CheckNoGradient(const Tape& tape, std::string_view operation) {
  Require(!tape.training(), "{} has no gradient, so it needs a tape that does not train",
          operation);
}

void CheckAtLeast(std::string_view name, int64_t value, int64_t least) {
  Require<OptionError>(value >= least, "{} is {}; expected at least {}", name, value, least);
}

int HeadWidth(int width, int heads) {
  Require<OptionError>(heads > 0 && width % heads == 0,
                       "width is {}; expected a multiple of the {} heads", width, heads);
  return width / heads;
}

void CheckDropout(double rate) {
  Require<OptionError>(rate >= 0 && rate < 1, "dropout is {}; expected a rate in [0, 1)", rate);
}

}  // namespace treadle::nn
