#include "cuda/transfer.h"

#include <cstring>
#include <vector>

#include "cuda/launch.cuh"
#include "cuda/tuning.h"
#include "treadle/base/error.h"

namespace treadle::cuda {
namespace {

constexpr int kThreads = 256;

// Bytes that travel as a kernel's argument. The launch copies them, so the host never waits, and a
// captured graph owns them.
struct Parcel {
  static constexpr size_t kBytes = 4000;
  unsigned char bytes[kBytes];
  unsigned char* to;

  __device__ void operator()(int64_t index) const { to[index] = bytes[index]; }
};

// One side of a copy.
struct Strided {
  void* data;
  DType dtype;
  int64_t strides[Shape::kMaxRank];
};

// Axes run from the innermost outwards.
struct CopyArgs {
  Strided to;
  Strided from;
  int64_t extents[Shape::kMaxRank];
  int rank;
  int64_t elements;
};

// Drops axes of extent 1 and joins those that are contiguous on both sides.
CopyArgs Simplify(const TensorView& to, const TensorView& from) {
  CopyArgs args{{to.data, to.dtype, {1}}, {from.data, from.dtype, {1}}, {1}, 0, to.elements()};
  for (int axis = to.rank() - 1; axis >= 0; --axis) {
    if (to.shape[axis] == 1) continue;
    const int last = args.rank - 1;
    if (last >= 0 && to.strides[axis] == args.to.strides[last] * args.extents[last] &&
        from.strides[axis] == args.from.strides[last] * args.extents[last]) {
      args.extents[last] *= to.shape[axis];
    } else {
      args.to.strides[args.rank] = to.strides[axis];
      args.from.strides[args.rank] = from.strides[axis];
      args.extents[args.rank++] = to.shape[axis];
    }
  }
  args.rank = std::max(args.rank, 1);
  return args;
}

// An element is carried as a float, which loses nothing between two different floating-point
// dtypes, or as an integer, which also moves any dtype to itself bit for bit.
template <class Value>
__device__ Value Read(const Strided& from, int64_t at) {
  if constexpr (std::is_floating_point_v<Value>) {
    return LoadFloat<Value>(from.data, from.dtype, at);
  } else {
    const int size = SizeOf(from.dtype);
    if (size == 8) return static_cast<const int64_t*>(from.data)[at];
    if (size == 4) return static_cast<const int32_t*>(from.data)[at];
    if (size == 2) return static_cast<const int16_t*>(from.data)[at];
    return static_cast<const uint8_t*>(from.data)[at];
  }
}

template <class Value>
__device__ void Write(const Strided& to, int64_t at, Value value) {
  if constexpr (std::is_floating_point_v<Value>) {
    StoreFloat(to.data, to.dtype, at, value);
  } else {
    const int size = SizeOf(to.dtype);
    if (size == 8) static_cast<int64_t*>(to.data)[at] = value;
    if (size == 4) static_cast<int32_t*>(to.data)[at] = static_cast<int32_t>(value);
    if (size == 2) static_cast<int16_t*>(to.data)[at] = static_cast<int16_t>(value);
    if (size == 1) static_cast<uint8_t*>(to.data)[at] = static_cast<uint8_t>(value);
  }
}

constexpr int kCopiesPerThread = 4;

template <class Value>
__global__ void CopyKernel(const __grid_constant__ CopyArgs args) {
  const int64_t first = int64_t{blockIdx.x} * (kThreads * kCopiesPerThread) + threadIdx.x;
  Value values[kCopiesPerThread];
  int64_t places[kCopiesPerThread];
#pragma unroll
  for (int i = 0; i < kCopiesPerThread; ++i) {
    int64_t index = Smaller(first + i * kThreads, args.elements - 1);
    int64_t source = 0;
    places[i] = 0;
#pragma unroll 1
    for (int axis = 0; axis < args.rank; ++axis) {
      const int64_t outer = axis + 1 < args.rank ? index / args.extents[axis] : 0;
      const int64_t inner = index - outer * args.extents[axis];
      source += inner * args.from.strides[axis];
      places[i] += inner * args.to.strides[axis];
      index = outer;
    }
    values[i] = Read<Value>(args.from, source);
  }
#pragma unroll
  for (int i = 0; i < kCopiesPerThread; ++i) {
    if (first + i * kThreads < args.elements) Write(args.to, places[i], values[i]);
  }
}

struct SpreadElement {
  void* matrix;
  const void* row;
  DType dtype;
  int64_t columns;
  int64_t row_stride;
  bool add;

  __device__ void operator()(int64_t index) const {
    const int64_t at = index / columns * row_stride + index % columns;
    const double value = row != nullptr ? LoadFloat<double>(row, dtype, index % columns) : 0;
    StoreFloat(matrix, dtype, at, add ? value + LoadFloat<double>(matrix, dtype, at) : value);
  }
};

// Calls `send(to, from, size)` for each piece of at most `most` bytes.
template <class Sender>
void InPieces(void* to, const void* from, size_t bytes, size_t most, const Sender& send) {
  for (size_t done = 0; done < bytes; done += most) {
    send(static_cast<unsigned char*>(to) + done, static_cast<const unsigned char*>(from) + done,
         std::min(bytes - done, most));
  }
}

}  // namespace

void Upload(const Stream& stream, void* to, const void* host, size_t bytes) {
  const size_t few = Tuning("TREADLE_CUDA_ARGUMENT_BYTES", Parcel::kBytes, 0, 1 << 20);
  if (bytes <= few || stream.capturing()) {
    return InPieces(to, host, bytes, Parcel::kBytes, [&](auto* into, auto* from, size_t size) {
      Parcel parcel{.bytes = {}, .to = into};
      std::memcpy(parcel.bytes, from, size);
      ForEach(stream, static_cast<int64_t>(size), parcel);
    });
  }
  const DeviceGuard guard(stream.gpu().index);
  const auto copy = [&](void* into, const void* from, size_t size) {
    Check(cudaMemcpyAsync(into, from, size, cudaMemcpyHostToDevice, stream.handle()), "uploading");
  };
  // The driver takes this much pageable memory with the command, and does not wait for the stream.
  constexpr size_t kAtOnce = 64 << 10;
  if (bytes <= 4 * kAtOnce) {
    return InPieces(to, host, bytes, kAtOnce, [&](void* into, auto* from, size_t size) {
      copy(into, std::vector(from, from + size).data(), size);
    });
  }
  copy(to, host, bytes);
  // Pageable memory has been read by now. Pinned memory is read when the stream gets there.
  cudaPointerAttributes source{};
  Check(cudaPointerGetAttributes(&source, host), "uploading");
  if (source.type != cudaMemoryTypeUnregistered) {
    Check(cudaStreamSynchronize(stream.handle()), "uploading");
  }
}

void Copy(const Stream& stream, const TensorView& to, const TensorView& from) {
  if (to.shape != from.shape || IsFloat(to.dtype) != IsFloat(from.dtype)) {
    throw InvalidArgument("cannot copy " + std::string(NameOf(from.dtype)) + " " +
                          ToString(from.shape) + " into " + std::string(NameOf(to.dtype)) + " " +
                          ToString(to.shape));
  }
  if (!to.defined() || to.elements() == 0) return;
  const CopyArgs args = Simplify(to, from);
  const bool same = to.dtype == from.dtype;
  if (same && args.rank == 1 && args.to.strides[0] == 1 && args.from.strides[0] == 1) {
    const DeviceGuard guard(stream.gpu().index);
    Check(
        cudaMemcpyAsync(to.data, from.data, to.bytes(), cudaMemcpyDeviceToDevice, stream.handle()),
        "copying");
    return;
  }
  auto* kernel = CopyKernel<int64_t>;
  if (!same && IsFloat(to.dtype)) kernel = CopyKernel<float>;
  Launch(stream, kernel, {BlocksFor(args.elements, kThreads * kCopiesPerThread), kThreads}, args);
}

void SpreadRow(const Stream& stream, const TensorView& matrix, const TensorView& row, bool add) {
  ForEach(
      stream, matrix.elements(),
      SpreadElement{matrix.data, row.data, matrix.dtype, matrix.shape[1], matrix.strides[0], add});
}

}  // namespace treadle::cuda
