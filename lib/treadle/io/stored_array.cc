#include "treadle/io/stored_array.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "treadle/backend/host_memory.h"
#include "treadle/base/check.h"
#include "treadle/base/parallel.h"

namespace treadle {
namespace {

static_assert(std::endian::native == std::endian::little);

using Kind = ArrayLayout::Kind;

uint8_t Swapped(uint8_t bits) { return bits; }
uint16_t Swapped(uint16_t bits) { return __builtin_bswap16(bits); }
uint32_t Swapped(uint32_t bits) { return __builtin_bswap32(bits); }
uint64_t Swapped(uint64_t bits) { return __builtin_bswap64(bits); }

// Floating-point elements pass as unsigned integers of their size.
template <class To, class Bits>
void ConvertRun(const ArrayLayout& layout, const char* from, To* to, int64_t count) {
  const bool swap = layout.big_endian;
  const bool extend = layout.kind == Kind::kSigned;
  if (sizeof(To) == sizeof(Bits) && !swap) {
    std::memcpy(to, from, count * sizeof(To));
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    Bits bits = 0;
    std::memcpy(&bits, from + i * sizeof(Bits), sizeof(Bits));
    if (swap) bits = Swapped(bits);
    to[i] = extend ? static_cast<To>(static_cast<std::make_signed_t<Bits>>(bits)) : bits;
  }
}

template <class To, class Bits>
void Convert(const ArrayLayout& layout, const char* from, const TensorView& to) {
  constexpr int64_t kRun = (2 << 20) / sizeof(To);
  const int64_t count = to.elements();
  ParallelFor((count + kRun - 1) / kRun, [&](int64_t run, int /*thread*/) {
    const int64_t begin = run * kRun;
    ConvertRun<To, Bits>(layout, from + begin * sizeof(Bits), to.as<To>() + begin,
                         std::min(kRun, count - begin));
  });
}

Tensor Converted(const ArrayLayout& layout, const char* from, const Shape& shape, DType dtype) {
  Tensor tensor = HostTensor(shape, dtype);
  const auto is = [&](int from_size, int to_size) {
    return layout.item_size == from_size && SizeOf(dtype) == to_size;
  };
  if (is(1, 4)) Convert<uint32_t, uint8_t>(layout, from, tensor);
  if (is(2, 2)) Convert<uint16_t, uint16_t>(layout, from, tensor);
  if (is(2, 4)) Convert<uint32_t, uint16_t>(layout, from, tensor);
  if (is(4, 4)) Convert<uint32_t, uint32_t>(layout, from, tensor);
  if (is(4, 8)) Convert<uint64_t, uint32_t>(layout, from, tensor);
  if (is(8, 8)) Convert<uint64_t, uint64_t>(layout, from, tensor);
  return tensor;
}

Shape Reversed(const Shape& shape) {
  Shape reversed = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) reversed[axis] = shape[shape.rank() - 1 - axis];
  return reversed;
}

}  // namespace

DType ArrayLayout::dtype() const {
  if (kind == Kind::kBFloat) return DType::kBFloat16;
  if (kind == Kind::kFloat) {
    if (item_size == 2) return DType::kFloat16;
    return item_size == 4 ? DType::kFloat32 : DType::kFloat64;
  }
  return item_size < 4 || (item_size == 4 && kind == Kind::kSigned) ? DType::kInt32 : DType::kInt64;
}

void ArrayLayout::RequireSize(uint64_t bytes) const {
  const auto needed = static_cast<uint64_t>(shape.elements() * item_size);
  Require(bytes == needed, "the shape {} takes {} bytes, but there are {}: the file is {}",
          ToString(shape), needed, bytes, bytes < needed ? "cut short or damaged" : "damaged");
}

Tensor DecodeArray(const ArrayLayout& layout, const FileBytes& data) {
  layout.RequireSize(data.bytes.size());
  const DType dtype = layout.dtype();
  const Shape shape = layout.shape.rank() > 0 ? layout.shape : Shape{1};
  char* bytes = const_cast<char*>(data.bytes.data());
  const bool usable = SizeOf(dtype) == layout.item_size && !layout.big_endian &&
                      reinterpret_cast<uintptr_t>(bytes) % layout.item_size == 0;
  Tensor tensor = usable ? Tensor{{bytes, dtype, {}, shape, ContiguousStrides(shape)}, data.storage}
                         : Converted(layout, bytes, shape, dtype);
  if (layout.column_major) tensor.strides = Reversed(ContiguousStrides(Reversed(shape)));
  return tensor;
}

FileBytes EncodeArray(const TensorView& tensor, DType dtype) {
  Require(tensor.defined() && tensor.device.type == DeviceType::kCpu,
          "only tensors in host memory can be written to a file");
  Tensor dense{tensor, nullptr};
  if (tensor.dtype != dtype || !tensor.contiguous()) {
    dense = HostTensor(tensor.shape, dtype);
    CopyOnHost(dense, tensor);
  }
  return {{dense.as<char>(), static_cast<size_t>(dense.bytes())}, dense.storage};
}

uint64_t ReadLittleEndian(std::string_view bytes, int size) {
  uint64_t value = 0;
  bytes.copy(reinterpret_cast<char*>(&value), size);
  return value;
}

std::string LittleEndian(uint64_t value, int size) {
  return {reinterpret_cast<const char*>(&value), static_cast<size_t>(size)};
}

}  // namespace treadle
