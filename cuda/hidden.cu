// A tile of the joint's hidden layer.
#include "cuda/hidden.cuh"

#include "cuda/cuda_joint.h"
#include "cuda/launch.cuh"

namespace treadle::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kRowLanes = 8;  // They write one cache line at a time.

// The tile's rows are padded to whole vectors. The inputs' are too if `whole`.
template <class T>
__global__ void __launch_bounds__(kThreads)
    HiddenKernel(const __grid_constant__ HiddenInputs inputs, bool whole, T* hidden,
                 int64_t pitch) {
  constexpr int kSize = Vector<T>::kSize;
  const int64_t index = ThreadInGrid() / kRowLanes;
  if (index >= inputs.count) return;
  const HiddenRow row = HiddenRowAt(inputs, index);
  T* out = hidden + index * pitch;
  int unit = static_cast<int>(threadIdx.x) % kRowLanes * kSize;
  if (row.encoder < 0) {
    for (; unit < inputs.size; unit += kRowLanes * kSize) Vector<T>{}.Store(out + unit);
    return;
  }
  const T* encoder = static_cast<const T*>(inputs.encoder) + int64_t{row.encoder} * inputs.size;
  const T* predictor =
      static_cast<const T*>(inputs.predictor) + int64_t{row.predictor} * inputs.size;
  const auto load = [&](const T* from) {
    if (whole) return Vector<T>::Load(from + unit);
    Vector<T> vector;
#pragma unroll
    for (int i = 0; i < kSize; ++i) vector[i] = Widen(from[Smaller(unit + i, inputs.size - 1)]);
    return vector;
  };
  for (; unit < inputs.size; unit += kRowLanes * kSize) {
    HiddenVector(inputs, row.seed, unit, load(encoder) + load(predictor)).Store(out + unit);
  }
}

}  // namespace

void CudaJoint::Hidden(const HiddenInputs& inputs, const TensorView& hidden) {
  VisitFloat(inputs.dtype, [&]<class T>(T) {
    Launch(stream_, HiddenKernel<T>, {BlocksFor(inputs.count, kThreads / kRowLanes), kThreads},
           inputs, inputs.size % Vector<T>::kSize == 0, hidden.as<T>(), hidden.strides[0]);
  });
}

}  // namespace treadle::cuda
