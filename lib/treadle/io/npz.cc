// libzip reads an archive's directory. The members' bytes are taken from the mapped file, and
// libdeflate inflates and checks them, several times faster than libzip's streams would.
#include <libdeflate.h>
#include <zip.h>
#include <zlib.h>

#include <algorithm>
#include <mutex>
#include <set>

#include "treadle/base/check.h"
#include "treadle/base/parallel.h"
#include "treadle/io/npy.h"

namespace treadle {
namespace {

constexpr std::string_view kSuffix = ".npy";
// Members that grow by more than this ratio, and together to more than this size, are a bomb.
constexpr uint64_t kMaxRatio = 100;
constexpr uint64_t kAnyRatioBytes = uint64_t{256} << 20;

uint32_t Crc32(std::string_view bytes, uint32_t crc = 0) {
  constexpr size_t kChunk = size_t{8} << 20;
  std::vector<uint32_t> parts((bytes.size() + kChunk - 1) / kChunk);
  const auto chunk = [&](size_t part) { return bytes.substr(part * kChunk, kChunk); };
  ParallelFor(std::ssize(parts), [&](int64_t part, int /*thread*/) {
    parts[part] = libdeflate_crc32(0, chunk(part).data(), chunk(part).size());
  });
  for (size_t part = 0; part < parts.size(); ++part) {
    crc = crc32_combine(crc, parts[part], std::ssize(chunk(part)));
  }
  return crc;
}

FileBytes Inflate(std::string_view deflated, uint64_t size) {
  const Tensor bytes = HostTensor({static_cast<int64_t>(size)}, DType::kUInt8);
  const std::shared_ptr<libdeflate_decompressor> inflater(libdeflate_alloc_decompressor(),
                                                          libdeflate_free_decompressor);
  if (inflater == nullptr) throw std::bad_alloc();
  Require(libdeflate_deflate_decompress(inflater.get(), deflated.data(), deflated.size(),
                                        bytes.data, size, nullptr) == LIBDEFLATE_SUCCESS,
          "its compressed data is damaged, or not of the size that the archive states");
  return {{bytes.as<char>(), size}, bytes.storage};
}

// The archive as a libzip source. libzip does not say where a member's data starts, but this
// shows where it reads.
struct Cursor {
  static zip_int64_t Serve(void* self, void* data, zip_uint64_t size, zip_source_cmd_t command) {
    auto& [bytes, position, error] = *static_cast<Cursor*>(self);
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
      case ZIP_SOURCE_STAT:
        static_cast<zip_stat_t*>(data)->size = bytes.size();
        static_cast<zip_stat_t*>(data)->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
      case ZIP_SOURCE_READ: {
        const auto count =
            static_cast<zip_int64_t>(bytes.copy(static_cast<char*>(data), size, position));
        position += count;
        return count;
      }
      case ZIP_SOURCE_SEEK: {
        const zip_int64_t to =
            zip_source_seek_compute_offset(position, bytes.size(), data, size, &error);
        if (to < 0) return -1;
        position = to;
        return 0;
      }
      case ZIP_SOURCE_TELL:
        return position;
      case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&error, data, size);
      default:
        return 0;
    }
  }

  std::string_view bytes;
  zip_int64_t position = 0;
  zip_error_t error{};
};

class Npz final : public TensorSource {
 public:
  explicit Npz(FileBytes file) : file_(std::move(file)), cursor_{file_.bytes} {
    Open();
    for (zip_int64_t index = 0; index < zip_get_num_entries(archive_.get(), 0); ++index) {
      const char* text = zip_get_name(archive_.get(), index, 0);
      const std::string_view name = text != nullptr ? text : "";
      Require(!name.ends_with("/data.pkl"),
              "it was written by torch.save(); use safetensors.torch.save_file() or numpy.savez()");
      if (name.ends_with(kSuffix)) members_[std::string(name, 0, name.rfind('.'))] = index;
    }
    for (const auto& [name, index] : members_) names.push_back(name);
  }

  Tensor Read(const std::string& name) const override {
    const std::lock_guard lock(mutex_);
    const zip_int64_t index = members_.at(name);
    zip_stat_t member{};
    Check(zip_stat_index(archive_.get(), index, 0, &member) == 0);
    Require(member.comp_method == ZIP_CM_STORE || member.comp_method == ZIP_CM_DEFLATE,
            "it is compressed by ZIP method {}; expected stored or deflated", member.comp_method);
    // A header that lies is refused before anything large is allocated.
    const NpyHeader header = ParseNpyHeader(Head(index, 0, std::min(member.size, kMaxNpyHeader)));
    header.layout.RequireSize(member.size - header.size);

    const size_t begin = Head(index, ZIP_FL_COMPRESSED, 1).empty() ? 0 : cursor_.position - 1;
    FileBytes data{file_.bytes.substr(begin, member.comp_size), file_.storage};
    if (member.comp_method == ZIP_CM_DEFLATE) {
      CheckGrowth(index, data.bytes.size(), header.layout);
      data = Inflate(data.bytes, member.size);
    }
    Require(Crc32(data.bytes) == member.crc, "its checksum is wrong: the file is damaged");
    return DecodeNpy(data);
  }

 private:
  void Open() {
    zip_error_t error{};
    zip_source_t* source = zip_source_function_create(Cursor::Serve, &cursor_, &error);
    archive_.reset(zip_open_from_source(source, ZIP_RDONLY, &error));
    if (archive_ != nullptr) return;
    zip_source_free(source);
    const std::string cause = zip_error_strerror(&error);
    zip_error_fini(&error);
    Fail("the archive is cut short or damaged ({})", cause);
  }

  void Check(bool ok) const {
    if (!ok) Fail("the archive cannot be read ({})", zip_strerror(archive_.get()));
  }

  // Narrow integers grow once more, as they are widened.
  void CheckGrowth(zip_int64_t index, uint64_t deflated, const ArrayLayout& layout) const {
    const uint64_t size = layout.shape.elements() * SizeOf(layout.dtype());
    if (size / kMaxRatio <= deflated || swollen_.contains(index)) return;
    Require(size <= kAnyRatioBytes - swollen_bytes_,
            "it would grow from {} to {} bytes, like an archive bomb; past {} MiB in all the limit "
            "is {} times, so save it without compression",
            deflated, size, kAnyRatioBytes >> 20, kMaxRatio);
    swollen_.insert(index);
    swollen_bytes_ += size;
  }

  // Up to `size` of a member's first bytes.
  std::string Head(zip_int64_t index, zip_flags_t flags, size_t size) const {
    const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> member(
        zip_fopen_index(archive_.get(), index, flags), zip_fclose);
    Check(member != nullptr);
    std::string head(size, '\0');
    const zip_int64_t count = zip_fread(member.get(), head.data(), size);
    if (count < 0) Fail("its data is damaged ({})", zip_file_strerror(member.get()));
    return head.substr(0, count);
  }

  FileBytes file_;
  mutable Cursor cursor_;
  mutable std::set<zip_int64_t> swollen_;  // The members that were read and passed kMaxRatio.
  mutable uint64_t swollen_bytes_ = 0;
  mutable std::mutex mutex_;
  std::unique_ptr<zip_t, decltype(&zip_discard)> archive_{nullptr, zip_discard};
  std::map<std::string, zip_int64_t> members_;
};

// A ZIP record: numbers, each with its size in bytes.
std::string Record(std::initializer_list<std::pair<uint64_t, int>> fields) {
  std::string record;
  for (const auto& [value, size] : fields) record += LittleEndian(value, size);
  return record;
}

constexpr uint64_t kZip64Version = 45;
constexpr uint64_t kSeeZip64 = 0xFFFFFFFF;
constexpr uint64_t kLocalExtraSize = 20;
constexpr uint64_t kCentralExtraSize = 28;

// What a member's own header and its entry in the directory share.
std::string MemberFields(const std::string& name, uint32_t crc, uint64_t extra_size) {
  constexpr uint64_t kUtf8Name = 1U << 11;
  constexpr uint64_t kFirstDate = 0x21;  // 1 January 1980: equal tensors give equal files.
  return Record({{kZip64Version, 2}, {kUtf8Name, 2}, {ZIP_CM_STORE, 2}, {0, 2}, {kFirstDate, 2}}) +
         Record({{crc, 4}, {kSeeZip64, 4}, {kSeeZip64, 4}, {name.size(), 2}, {extra_size, 2}});
}

std::string LocalHeader(const std::string& name, uint32_t crc, uint64_t size) {
  return "PK\3\4" + MemberFields(name, crc, kLocalExtraSize) + name +
         Record({{1, 2}, {kLocalExtraSize - 4, 2}, {size, 8}, {size, 8}});
}

std::string DirectoryEntry(const std::string& name, uint32_t crc, uint64_t size, uint64_t offset) {
  return "PK\1\2" + Record({{kZip64Version, 2}}) + MemberFields(name, crc, kCentralExtraSize) +
         Record({{0, 6}, {0, 4}, {kSeeZip64, 4}}) + name +
         Record({{1, 2}, {kCentralExtraSize - 4, 2}, {size, 8}, {size, 8}, {offset, 8}});
}

std::string EndRecords(uint64_t members, uint64_t directory_size, uint64_t directory_offset) {
  const uint64_t few = std::min<uint64_t>(members, 0xFFFF);
  return "PK\6\6" + Record({{44, 8}, {kZip64Version, 2}, {kZip64Version, 2}, {0, 8}}) +
         Record({{members, 8}, {members, 8}, {directory_size, 8}, {directory_offset, 8}}) +
         "PK\6\7" + Record({{0, 4}, {directory_offset + directory_size, 8}, {1, 4}}) + "PK\5\6" +
         Record({{0, 4}, {few, 2}, {few, 2}, {directory_size, 4}, {kSeeZip64, 4}, {0, 2}});
}

}  // namespace

std::unique_ptr<TensorSource> OpenNpz(FileBytes file) {
  return std::make_unique<Npz>(std::move(file));
}

// libzip writes only where it can seek back. This goes down a pipe too, and aligns the elements so
// that they can be mapped. The records are those of PKWARE's APPNOTE, always in their ZIP64 form.
void WriteNpz(OutputFile& file, const std::vector<NamedTensor>& tensors) {
  std::string directory;
  uint64_t offset = 0;
  for (const auto& [stem, tensor] : tensors) {
    const std::string name = stem + std::string(kSuffix);
    const DType dtype = tensor.dtype == DType::kBFloat16 ? DType::kFloat32 : tensor.dtype;
    const FileBytes data = EncodeArray(tensor, dtype);
    const uint64_t start = offset + LocalHeader(name, 0, 0).size();
    const std::string header = FormatNpyHeader(tensor.shape, dtype, start);
    const uint32_t crc = Crc32(data.bytes, Crc32(header));
    const uint64_t size = header.size() + data.bytes.size();
    file.Write(LocalHeader(name, crc, size) + header);
    file.Write(data.bytes);
    directory += DirectoryEntry(name, crc, size, offset);
    offset = start + size;
  }
  file.Write(directory + EndRecords(tensors.size(), directory.size(), offset));
}

}  // namespace treadle
