#include "treadle/io/tensor_file.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "treadle/base/reading.h"
#include "treadle/io/npy.h"
#include "treadle/io/safetensors.h"
#include "treadle/io/unicode.h"

namespace treadle {
namespace {

// A safetensors file has no magic number, and its first bytes, the header's length, can spell
// "PK". The next two of a ZIP file would make that length more than 64 MiB.
bool IsZip(std::string_view bytes) {
  return bytes.starts_with("PK\3\4") || bytes.starts_with("PK\5\6") || bytes.starts_with("PK\6\6");
}

bool HoldsTensors(std::string_view bytes) {
  return IsZip(bytes) || LooksLikeSafetensors(bytes) || bytes.starts_with(kNpyMagic);
}

std::unique_ptr<TensorSource> Open(FileBytes file) {
  if (IsZip(file.bytes)) return OpenNpz(std::move(file));
  if (LooksLikeSafetensors(file.bytes)) return OpenSafetensors(std::move(file));
  Require(!file.bytes.empty(), "it is empty");
  Require(!file.bytes.starts_with(kNpyMagic),
          "it is a .npy file, which has one unnamed array; expected .safetensors or .npz");
  Require(!file.bytes.starts_with("version https://git-lfs"),
          "it is a Git LFS pointer; get the file itself with `git lfs pull`");
  Fail("it is neither a .safetensors nor an .npz file");
}

std::string FirstFew(const std::vector<std::string>& names) {
  constexpr size_t kShown = 12;
  std::string list = names.empty() ? "none" : Excerpt(names[0]);
  for (size_t i = 1; i < std::min(names.size(), kShown); ++i) list += ", " + Excerpt(names[i]);
  return names.size() > kShown ? fmt::format("{} and {} more", list, names.size() - kShown) : list;
}

}  // namespace

TensorFile::TensorFile(const std::string& path)
    : name_(InputName(path)),
      source_(Within(name_, [file = MapFile(path, HoldsTensors)] { return Open(file); })) {}

const std::vector<std::string>& TensorFile::names() const { return source_->names; }

const TensorMetadata& TensorFile::metadata() const { return source_->metadata; }

bool TensorFile::Has(const std::string& name) const {
  return std::binary_search(names().begin(), names().end(), name);
}

Tensor TensorFile::Read(const std::string& name) const {
  if (!Has(name)) Fail("{} has no tensor '{}'; it has {}", name_, name, FirstFew(names()));
  return Within(fmt::format("{}: tensor '{}'", name_, name), [&] { return source_->Read(name); });
}

Tensor ReadNpy(const std::string& path) {
  return Within(InputName(path), [file = MapFile(path, HoldsTensors)] { return DecodeNpy(file); });
}

TensorFormat TensorFormatOf(const std::string& path) {
  const std::string ending = std::filesystem::path(path).extension();
  if (ending == ".npz") return TensorFormat::kNpz;
  Require<OptionError>(ending.empty() || ending == ".safetensors",
                       "cannot tell the format of {}; end its name with .safetensors or .npz",
                       path);
  return TensorFormat::kSafetensors;
}

void WriteTensors(OutputFile& file, TensorFormat format, const std::vector<NamedTensor>& tensors,
                  const TensorMetadata& metadata) {
  std::set<std::string_view> names;
  for (const NamedTensor& named : tensors) {
    Require(names.insert(named.name).second, "two tensors are named '{}'", named.name);
  }
  if (format == TensorFormat::kSafetensors) return WriteSafetensors(file, tensors, metadata);
  Require(metadata.empty(), "an .npz file cannot hold metadata; use .safetensors");
  WriteNpz(file, tensors);
}

}  // namespace treadle
