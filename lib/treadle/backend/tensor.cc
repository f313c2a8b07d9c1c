#include "treadle/backend/tensor.h"

#include <algorithm>

#include "treadle/backend/host_memory.h"
#include "treadle/base/check.h"

namespace treadle {
namespace {

std::shared_ptr<void> AllocateFrom(const std::shared_ptr<Allocator>& allocator, size_t bytes) {
  bytes = std::max<size_t>(bytes, 1);
  void* block = allocator->Allocate(bytes);
  Require<Error>(block != nullptr, "out of memory: the allocator refused {} bytes", bytes);
  return {block, [allocator, bytes](void* data) { allocator->Free(data, bytes); }};
}

Tensor Own(std::shared_ptr<void> storage, const Shape& shape, DType dtype, Device device) {
  return {{storage.get(), dtype, device, shape, ContiguousStrides(shape)}, std::move(storage)};
}

bool IsDense(const TensorView& view, DType dtype) {
  return view.dtype == dtype && view.contiguous();
}

void CheckReachable(const Backend& backend, const TensorView& view) {
  if (view.device != backend.device() && view.device.type != DeviceType::kCpu) {
    Fail("a tensor is on {}, but the backend runs on {}", ToString(view.device),
         ToString(backend.device()));
  }
}

}  // namespace

std::shared_ptr<void> Backend::Allocate(size_t bytes) {
  return AllocateFrom(options_.allocator ? options_.allocator : DefaultAllocator(), bytes);
}

Tensor Empty(Backend& backend, const Shape& shape, DType dtype) {
  return Own(backend.Allocate(shape.elements() * SizeOf(dtype)), shape, dtype, backend.device());
}

Tensor Zeros(Backend& backend, const Shape& shape, DType dtype) {
  Tensor tensor = Empty(backend, shape, dtype);
  backend.Zero(tensor.data, tensor.bytes());
  return tensor;
}

Tensor HostTensor(const Shape& shape, DType dtype) {
  return Own(AllocateFrom(HostAllocator(), shape.elements() * SizeOf(dtype)), shape, dtype, {});
}

Tensor CopyTo(Backend& backend, const TensorView& from, DType dtype) {
  CheckReachable(backend, from);
  Tensor copy = Empty(backend, from.shape, dtype);
  if (from.device == backend.device()) {
    backend.Copy(copy, from);
  } else if (IsDense(from, dtype)) {
    backend.Upload(copy.data, from.data, copy.bytes());
  } else {
    backend.Upload(copy.data, ToHost(backend, from, dtype).data, copy.bytes());
  }
  return copy;
}

Tensor Place(Backend& backend, const TensorView& from, DType dtype) {
  if (from.device == backend.device() && IsDense(from, dtype)) {
    return {from.Reshaped(from.shape), nullptr};
  }
  return CopyTo(backend, from, dtype);
}

Tensor ToHost(Backend& backend, const TensorView& from, DType dtype) {
  Require(from.defined() || from.data != nullptr,
          "the tensor is undefined; a result is there only if it was asked for");
  CheckReachable(backend, from);
  Tensor host = HostTensor(from.shape, dtype);
  if (from.device.type == DeviceType::kCpu) {
    CopyOnHost(host, from);
  } else {
    backend.Download(host.data, Place(backend, from, dtype).data, host.bytes());
  }
  return host;
}

}  // namespace treadle
