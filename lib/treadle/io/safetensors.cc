#include "treadle/io/safetensors.h"

#include <algorithm>

#include "treadle/io/json.h"

namespace treadle {
namespace {

using Kind = ArrayLayout::Kind;

constexpr int kLengthSize = 8;
constexpr uint64_t kMaxHeader = uint64_t{16} << 20;
constexpr const char* kMetadata = "__metadata__";

struct StoredType {
  std::string_view name;
  Kind kind;
  int size;
};

// The first seven are in the order of DType.
constexpr std::array<StoredType, 12> kTypes = {{{"F32", Kind::kFloat, 4},
                                                {"F64", Kind::kFloat, 8},
                                                {"F16", Kind::kFloat, 2},
                                                {"BF16", Kind::kBFloat, 2},
                                                {"I32", Kind::kSigned, 4},
                                                {"I64", Kind::kSigned, 8},
                                                {"U8", Kind::kUnsigned, 1},
                                                {"I8", Kind::kSigned, 1},
                                                {"I16", Kind::kSigned, 2},
                                                {"U16", Kind::kUnsigned, 2},
                                                {"U32", Kind::kUnsigned, 4},
                                                {"U64", Kind::kUnsigned, 8}}};

struct Entry {
  std::string dtype;
  std::vector<int64_t> shape;
  int64_t begin = 0;
  int64_t end = 0;
};

std::vector<int64_t> Counts(const std::string& name, const Json& entry, const char* key) {
  const auto found = entry.find(key);
  const auto is_count = [](const Json& value) {
    return value.is_number_unsigned() && value.get<int64_t>() >= 0;
  };
  if (found == entry.end() || !found->is_array() ||
      !std::all_of(found->begin(), found->end(), is_count)) {
    Fail("'{}' has no list of whole numbers as its {}", Excerpt(name), key);
  }
  return found->get<std::vector<int64_t>>();
}

Entry ParseEntry(const std::string& name, const Json& entry) {
  const std::vector<int64_t> offsets = Counts(name, entry, "data_offsets");
  Require(offsets.size() == 2 && offsets[0] <= offsets[1], "the data_offsets of '{}' are no range",
          Excerpt(name));
  Require(entry.contains("dtype") && entry["dtype"].is_string(), "'{}' has no dtype",
          Excerpt(name));
  return {entry["dtype"].get<std::string>(), Counts(name, entry, "shape"), offsets[0], offsets[1]};
}

class Safetensors final : public TensorSource {
 public:
  explicit Safetensors(FileBytes file) : data_(std::move(file)) {
    const uint64_t length = ReadLittleEndian(data_.bytes, kLengthSize);
    data_.bytes.remove_prefix(kLengthSize);
    Require(length <= data_.bytes.size(),
            "its header claims {} bytes, but {} follow: the file is cut short or damaged", length,
            data_.bytes.size());
    Require(length <= kMaxHeader, "its header has {} bytes; the limit is {}", length, kMaxHeader);
    ReadJson(data_.bytes.substr(0, length), "its header is damaged",
             [this](const Json& header) { ReadHeader(header); });
    data_.bytes.remove_prefix(length);
    CheckCoverage();
  }

  Tensor Read(const std::string& name) const override {
    const Entry& entry = entries_.at(name);
    for (const StoredType& type : kTypes) {
      if (type.name != entry.dtype) continue;
      return DecodeArray({.kind = type.kind, .item_size = type.size, .shape = Shape(entry.shape)},
                         {data_.bytes.substr(entry.begin, entry.end - entry.begin), data_.storage});
    }
    Fail("its dtype is {}; expected integers, F16, BF16, F32 or F64", Excerpt(entry.dtype));
  }

 private:
  void ReadHeader(const Json& header) {
    for (const auto& [name, entry] : header.items()) {
      if (name != kMetadata) {
        entries_[name] = ParseEntry(name, entry);
        names.push_back(name);
        continue;
      }
      for (const auto& [key, value] : entry.items()) {
        if (value.is_string()) metadata[key] = value.get<std::string>();
      }
    }
  }

  // The format has the tensors fill the data, with no gap or overlap.
  void CheckCoverage() const {
    std::vector<std::pair<int64_t, int64_t>> ranges;
    ranges.reserve(entries_.size());
    for (const auto& [name, entry] : entries_) ranges.emplace_back(entry.begin, entry.end);
    std::sort(ranges.begin(), ranges.end());
    int64_t covered = 0;
    for (const auto& [begin, end] : ranges) {
      Require(begin == covered, "its tensors {} at byte {}: the file is damaged",
              begin < covered ? "overlap" : "leave a gap", begin);
      covered = end;
    }
    const int64_t size = std::ssize(data_.bytes);
    Require(covered == size, "its tensors take {} bytes, but there are {}: the file is {}", covered,
            size, size < covered ? "cut short" : "damaged");
  }

  FileBytes data_;
  std::map<std::string, Entry> entries_;
};

}  // namespace

bool LooksLikeSafetensors(std::string_view bytes) {
  return bytes.size() > kLengthSize && bytes[kLengthSize] == '{';
}

std::unique_ptr<TensorSource> OpenSafetensors(FileBytes file) {
  return std::make_unique<Safetensors>(std::move(file));
}

void WriteSafetensors(OutputFile& file, const std::vector<NamedTensor>& tensors,
                      const TensorMetadata& metadata) {
  // With the widest elements first, every tensor is aligned.
  std::vector<NamedTensor> ordered = tensors;
  std::stable_sort(ordered.begin(), ordered.end(), [](const auto& first, const auto& second) {
    return SizeOf(first.tensor.dtype) > SizeOf(second.tensor.dtype);
  });
  Json header = Json::object();
  if (!metadata.empty()) header[kMetadata] = metadata;
  int64_t offset = 0;
  for (const auto& [name, tensor] : ordered) {
    header[name] = {{"dtype", kTypes.at(static_cast<size_t>(tensor.dtype)).name},
                    {"shape", std::vector<int64_t>(tensor.shape.begin(), tensor.shape.end())},
                    {"data_offsets", {offset, offset + tensor.bytes()}}};
    offset += tensor.bytes();
  }
  std::string text = header.dump();
  while ((kLengthSize + text.size()) % 64 != 0) text += ' ';
  Require(text.size() <= kMaxHeader, "a safetensors header of {} bytes is past the limit of {}",
          text.size(), kMaxHeader);
  file.Write(LittleEndian(text.size(), kLengthSize) + text);
  for (const auto& [name, tensor] : ordered) file.Write(EncodeArray(tensor, tensor.dtype).bytes);
}

}  // namespace treadle
