// From the gradient of a tile of hidden rows to those of the encoder and the predictor.
#include "cuda/algorithms.h"
#include "cuda/cuda_joint.h"
#include "cuda/hidden.cuh"
#include "cuda/launch.cuh"

namespace treadle::cuda {
namespace {

constexpr int kThreads = 128;

struct DescribeRows {
  HiddenInputs inputs;
  HiddenRow* rows;
  int32_t* keys;  // Null, or each row's predictor row plus 1.

  __device__ void operator()(int64_t index) const {
    const HiddenRow row = rows[index] = HiddenRowAt(inputs, index);
    if (keys != nullptr) keys[index] = row.predictor + 1;
  }
};

// One pass over a tile's gradient. Its rows are taken in an order in which those that share a row
// of the `own` input form a run. One warp sums a whole run, in order, so no other touches that sum.
template <class T>
struct RunPass {
  const HiddenRow* rows;
  const int64_t* order;  // Null for the tile's own order, in which the encoder's rows form runs.
  const T* gradient;
  int64_t pitch;
  const T* own;
  const T* other;
  Wide<T>* own_sums;
  Wide<T>* other_sums;  // Null, or added to atomically, in no fixed order.

  struct Entry {
    int32_t own = -1;
    int32_t other = 0;
    int32_t index = 0;
    uint64_t seed = 0;

    __device__ Entry OfLane(int lane) const {
      return {own, __shfl_sync(kAllLanes, other, lane), __shfl_sync(kAllLanes, index, lane),
              __shfl_sync(kAllLanes, seed, lane)};
    }
  };

  __device__ Entry EntryAt(int place, int count) const {
    if (place < 0 || place >= count) return {};
    const auto index = static_cast<int32_t>(order != nullptr ? order[place] : place);
    const HiddenRow row = rows[index];
    if (order != nullptr) return {row.predictor, row.encoder, index, row.seed};
    return {row.encoder, row.predictor, index, row.seed};
  }
};

// A lane's units lie a warp apart, so that each atomic addition of the warp is one cache line.
constexpr int kUnits = 4;

// Takes `values` back through dropout and the activation of `sums`. The branches are outside the
// loops, because in them they would be half of the kernel's instructions.
template <class Real>
__device__ void TakeBack(const HiddenInputs& inputs, uint64_t seed, int first_unit,
                         const Real (&sums)[kUnits], Real (&values)[kUnits]) {
  if (inputs.activation == Activation::kRelu) {
#pragma unroll
    for (int i = 0; i < kUnits; ++i) values[i] *= sums[i] > 0 ? Real{1} : Real{0};
  } else {
    const Real stretch = inputs.activation == Activation::kTanh ? 2 : 1;  // tanh'x = 4 sigmoid'2x
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      const Real sigmoid = Sigmoid(stretch * sums[i]);
      values[i] *= stretch * stretch * sigmoid * (1 - sigmoid);
    }
  }
  if (!inputs.dropout.active()) return;
#pragma unroll
  for (int i = 0; i < kUnits; ++i) {
    values[i] *= inputs.dropout.Factor<Real>(seed, first_unit + i * kWarp);
  }
}

// One lane's share of the sum of one run. With `kWhole`, H is made of whole slices.
template <class T, bool kWhole>
class RunSum {
 public:
  using Real = Wide<T>;
  using Entry = typename RunPass<T>::Entry;

  __device__ RunSum(const HiddenInputs& inputs, const RunPass<T>& pass, int32_t run, int first_unit)
      : inputs_(inputs), pass_(pass), run_(run), first_unit_(first_unit) {
    Load(pass.own + OffsetOf(run), own_);
  }

  // The run begins at `place`. The lanes look its rows up 32 at a time.
  __device__ void AddFrom(int place) {
    for (int count = kWarp; count == kWarp; place += kWarp) {
      const Entry entry = pass_.EntryAt(place + Lane(), inputs_.count);
      count = __popc(__ballot_sync(kAllLanes, entry.own == run_));
      for (int first = 0; first < count; first += kRows) AddRows(entry, first, count);
    }
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      if (Has(i)) pass_.own_sums[OffsetOf(run_) + i * kWarp] += sums_[i];
    }
  }

 private:
  static constexpr int kRows = 4;  // Loaded at once.

  __device__ bool Has(int i) const { return kWhole || first_unit_ + i * kWarp < inputs_.size; }
  __device__ int64_t OffsetOf(int32_t row) const {
    return int64_t{row} * inputs_.size + first_unit_;
  }
  __device__ void Load(const T* from, T (&values)[kUnits]) const {
#pragma unroll
    for (int i = 0; i < kUnits; ++i) values[i] = Has(i) ? from[i * kWarp] : T{};
  }

  // The rows that lanes `first` onwards have looked up, but none from `end` on.
  __device__ void AddRows(const Entry& looked_up, int first, int end) {
    Entry entries[kRows];
    T gradients[kRows][kUnits];
    T others[kRows][kUnits];
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      entries[row] = looked_up.OfLane(Smaller(first + row, end - 1));
      Load(pass_.gradient + entries[row].index * pass_.pitch + first_unit_, gradients[row]);
      Load(pass_.other + OffsetOf(entries[row].other), others[row]);
    }
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      if (first + row < end) AddRow(entries[row], gradients[row], others[row]);
    }
  }

  __device__ void AddRow(const Entry& entry, const T (&gradient)[kUnits],
                         const T (&other)[kUnits]) {
    Real both[kUnits];
    Real values[kUnits];
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      both[i] = Widen(own_[i]) + Widen(other[i]);
      values[i] = Widen(gradient[i]);
    }
    TakeBack(inputs_, entry.seed, first_unit_, both, values);
#pragma unroll
    for (int i = 0; i < kUnits; ++i) sums_[i] += values[i];
    if (pass_.other_sums == nullptr) return;
    Real* other_sums = pass_.other_sums + OffsetOf(entry.other);
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      if (Has(i)) atomicAdd(other_sums + i * kWarp, values[i]);
    }
  }

  const HiddenInputs& inputs_;
  const RunPass<T>& pass_;
  int32_t run_;
  int first_unit_;
  T own_[kUnits];
  Real sums_[kUnits] = {};
};

// A warp takes the runs that begin among 32 rows, for one slice of the units.
template <class T, bool kWhole>
__global__ void __launch_bounds__(kThreads)
    HiddenGradientKernel(const __grid_constant__ HiddenInputs inputs,
                         const __grid_constant__ RunPass<T> pass, int slices) {
  const int64_t warp = ThreadInGrid() / kWarp;
  const int first = static_cast<int>(warp / slices) * kWarp;
  const int first_unit = static_cast<int>(warp % slices) * kUnits * kWarp + Lane();
  const int32_t run = pass.EntryAt(first + Lane(), inputs.count).own;
  const bool begins = run >= 0 && run != pass.EntryAt(first + Lane() - 1, inputs.count).own;
  ForEachLane(begins, [&](int lane) {
    RunSum<T, kWhole>(inputs, pass, __shfl_sync(kAllLanes, run, lane), first_unit)
        .AddFrom(first + lane);
  });
}

template <class T>
void SumHiddenGradient(const Stream& stream, const HiddenInputs& inputs, const TensorView& gradient,
                       Wide<T>* encoder_sums, Wide<T>* predictor_sums) {
  const bool deterministic = stream.backend().options().deterministic;
  const Buffer<HiddenRow> rows(stream.backend(), inputs.count);
  const auto keys =
      deterministic ? Buffer<int32_t>(stream.backend(), inputs.count) : Buffer<int32_t>();
  ForEach(stream, inputs.count, DescribeRows{inputs, rows.get(), keys.get()});

  const int slices = CeilDiv(inputs.size, kUnits * kWarp);
  const Grid grid{BlocksFor(int64_t{CeilDiv(inputs.count, kWarp)} * slices, kThreads / kWarp),
                  kThreads};
  auto* kernel = inputs.size % (kUnits * kWarp) == 0 ? HiddenGradientKernel<T, true>
                                                     : HiddenGradientKernel<T, false>;
  RunPass<T> pass{.rows = rows.get(),
                  .order = nullptr,
                  .gradient = gradient.as<T>(),
                  .pitch = gradient.strides[0],
                  .own = static_cast<const T*>(inputs.encoder),
                  .other = static_cast<const T*>(inputs.predictor),
                  .own_sums = encoder_sums,
                  .other_sums = deterministic ? nullptr : predictor_sums};
  Launch(stream, kernel, grid, inputs, pass, slices);
  if (!deterministic) return;

  const int64_t most = int64_t{inputs.cells.batch - inputs.first_utterance} * inputs.predictor_rows;
  const Sorted sorted = Sort(stream, keys.get(), inputs.count,
                             static_cast<int32_t>(std::min<int64_t>(most, INT32_MAX)));
  pass.order = sorted.order.get();
  std::swap(pass.own, pass.other);
  pass.own_sums = predictor_sums;
  Launch(stream, kernel, grid, inputs, pass, slices);
}

}  // namespace

void CudaJoint::HiddenGradient(const HiddenInputs& inputs, const TensorView& gradient,
                               void* encoder_sums, void* predictor_sums) {
  VisitFloat(inputs.dtype, [&]<class T>(T) {
    SumHiddenGradient<T>(stream_, inputs, gradient, static_cast<Wide<T>*>(encoder_sums),
                         static_cast<Wide<T>*>(predictor_sums));
  });
}

}  // namespace treadle::cuda
