#include "treadle/io/npy.h"

#include <algorithm>

#include "treadle/base/check.h"
#include "treadle/base/text.h"
#include "treadle/io/unicode.h"

namespace treadle {
namespace {

constexpr size_t kVersionEnd = 8;

// The header is a Python dictionary. This is the text that follows a key's colon.
std::string_view After(std::string_view header, std::string_view key) {
  const size_t at =
      std::min(header.find(fmt::format("'{}'", key)), header.find(fmt::format("\"{}\"", key)));
  const size_t value =
      at == std::string_view::npos ? at : header.find_first_not_of(": ", at + key.size() + 2);
  Require(value != std::string_view::npos, "the .npy header has no '{}'", key);
  return header.substr(value);
}

void ParseType(std::string_view text, ArrayLayout& layout) {
  using Kind = ArrayLayout::Kind;
  Require(text[0] == '\'' || text[0] == '"', "it is a structured array; expected plain numbers");
  const std::string_view descr = text.substr(1, text.find(text[0], 1) - 1);
  const std::string_view type = descr.substr(descr.find_first_of("<>=|") == 0 ? 1 : 0);
  const auto is = [&](char letter, std::string_view sizes) {
    return type.size() == 2 && type[0] == letter && sizes.find(type[1]) != std::string_view::npos;
  };
  if (is('f', "248")) {
    layout.kind = Kind::kFloat;
  } else if (is('i', "1248")) {
    layout.kind = Kind::kSigned;
  } else if (is('u', "1248")) {
    layout.kind = Kind::kUnsigned;
  } else if (descr == "<V2") {  // How ml_dtypes, and so JAX, saves it. Plain bytes are "|V2".
    layout.kind = Kind::kBFloat;
  } else {
    Fail("its dtype is '{}'{}; expected integers, or floats of 16, 32 or 64 bits", Excerpt(descr),
         type == "O" ? " (pickled objects, such as rows of unequal length)" : "");
  }
  layout.item_size = type[1] - '0';
  layout.big_endian = descr[0] == '>';
}

Shape ParseShape(std::string_view text) {
  const size_t end = text.find(')');
  Require(text[0] == '(' && end != std::string_view::npos, "the .npy header's shape is no tuple");
  std::vector<int64_t> extents;
  // Python 2 wrote long integers as "3L".
  for (const std::string_view piece : Split(text.substr(1, end - 1), ", L")) {
    const auto extent = ParseNumber<int64_t>(piece);
    if (!extent) Fail("the .npy header's shape has the extent '{}'", Excerpt(piece));
    extents.push_back(*extent);
  }
  return Shape(extents);
}

}  // namespace

NpyHeader ParseNpyHeader(std::string_view bytes) {
  Require(bytes.starts_with(kNpyMagic), "it is not a .npy array");
  Require(bytes.size() >= kVersionEnd + 4, "the file is cut short in its header");
  const int version = static_cast<unsigned char>(bytes[kNpyMagic.size()]);
  Require(version >= 1 && version <= 3, "its .npy version is {}; expected 1, 2 or 3", version);
  const int length_size = version == 1 ? 2 : 4;
  const size_t length = ReadLittleEndian(bytes.substr(kVersionEnd), length_size);
  NpyHeader header{.size = kVersionEnd + length_size + length};
  Require(header.size <= kMaxNpyHeader, "its header claims {} bytes; the limit is {}", header.size,
          kMaxNpyHeader);
  Require(header.size <= bytes.size(), "the file is cut short in its header");

  const std::string_view text = bytes.substr(kVersionEnd + length_size, length);
  ParseType(After(text, "descr"), header.layout);
  const std::string_view order = After(text, "fortran_order");
  header.layout.column_major = order.starts_with("True");
  Require(header.layout.column_major || order.starts_with("False"),
          "the .npy header's fortran_order is neither True nor False");
  header.layout.shape = ParseShape(After(text, "shape"));
  return header;
}

Tensor DecodeNpy(const FileBytes& file) {
  const NpyHeader header = ParseNpyHeader(file.bytes);
  return DecodeArray(header.layout, {file.bytes.substr(header.size), file.storage});
}

std::string FormatNpyHeader(const Shape& shape, DType dtype, uint64_t offset) {
  constexpr size_t kAlignment = 64;
  std::string extents;
  for (const int64_t extent : shape) extents += fmt::format("{}, ", extent);
  const char letter = NameOf(dtype)[0];
  std::string text = fmt::format("{{'descr': '<{}{}', 'fortran_order': False, 'shape': ({}), }}",
                                 letter, SizeOf(dtype), extents);
  const size_t end = offset + kVersionEnd + 2 + text.size() + 1;
  text.append((kAlignment - end % kAlignment) % kAlignment, ' ').push_back('\n');
  return std::string(kNpyMagic) + LittleEndian(1, 2) + LittleEndian(text.size(), 2) + text;
}

}  // namespace treadle
