// What the tensor formats share. Not installed.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "treadle/io/input_file.h"
#include "treadle/io/tensor_file.h"

namespace treadle {

/// How a file's header says that an array is laid out.
struct ArrayLayout {
  enum class Kind { kFloat, kBFloat, kSigned, kUnsigned };

  Kind kind = Kind::kFloat;
  int item_size = 4;
  bool big_endian = false;
  bool column_major = false;
  Shape shape;

  /// What DecodeArray() gives.
  DType dtype() const;
  /// Throws unless the elements take exactly `bytes`.
  void RequireSize(uint64_t bytes) const;
};

/// Views `data` if a DType can read it where it is, and otherwise converts it.
Tensor DecodeArray(const ArrayLayout& layout, const FileBytes& data);

/// The elements in row-major order as `dtype`. Only if they are not so already are they copied.
FileBytes EncodeArray(const TensorView& tensor, DType dtype);

/// The little-endian number at the start of `bytes`, and the reverse.
uint64_t ReadLittleEndian(std::string_view bytes, int size);
std::string LittleEndian(uint64_t value, int size);

/// The tensors of one file. Its errors leave it to the caller to name the file and the tensor.
class TensorSource {
 public:
  virtual ~TensorSource() = default;
  /// `name` is one of `names`.
  virtual Tensor Read(const std::string& name) const = 0;

  std::vector<std::string> names;  ///< Sorted.
  TensorMetadata metadata;
};

}  // namespace treadle
