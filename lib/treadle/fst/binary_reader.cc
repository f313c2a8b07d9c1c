// OpenFst reads the headers. Its readers of symbols, states and arcs believe any count or offset in
// a file, so those arrays are taken from the bytes here.
#include <fst/extensions/far/stlist.h>
#include <fst/extensions/far/sttable.h>
#include <fst/fst.h>

#include <cstring>

#include "treadle/base/parallel.h"
#include "treadle/fst/binary_file.h"
#include "treadle/io/unicode.h"

namespace treadle {
namespace {

// OpenFst 1.7 has these in no public header.
constexpr int32_t kFstMagic = 2125659606;
constexpr int32_t kSymbolsMagic = 2125658996;
constexpr int32_t kVersion = 2;
constexpr int32_t kAlignedConstVersion = 1;
constexpr int64_t kAlignment = 16;
// An archive begins with its magic number and its version.
constexpr int64_t kArchiveHeader = 8;
// Enough for every thread to have work, and little enough to stay near the cache.
constexpr int64_t kBytesAtOnce = int64_t{16} << 20;

template <class T>
T NumberAt(std::string_view bytes, int64_t offset) {
  T value = 0;
  if (offset >= 0 && offset + sizeof value <= bytes.size()) {
    std::memcpy(&value, bytes.data() + offset, sizeof value);
  }
  return value;
}

// Bytes as a stream's buffer.
class ByteBuffer : public std::streambuf {
 public:
  ByteBuffer(std::string_view bytes, int64_t offset) {
    char* begin = const_cast<char*>(bytes.data());
    setg(begin, begin + offset, begin + bytes.size());
  }
  int64_t offset() const { return gptr() - eback(); }
  std::string_view rest() const { return {gptr(), static_cast<size_t>(egptr() - gptr())}; }

  // Up to `size` bytes.
  std::string_view Take(size_t size) {
    const std::string_view bytes = rest().substr(0, size);
    gbump(static_cast<int>(bytes.size()));
    return bytes;
  }
};

// Reads the FST at an offset, after its key if it is in an archive.
class EntryReader {
 public:
  EntryReader(std::string_view bytes, int64_t offset) : buffer_(bytes, offset), stream_(&buffer_) {
    stream_.exceptions(std::ios_base::failbit);
  }

  int64_t offset() const { return buffer_.offset(); }

  FstEntry Read(bool keyed) {
    try {
      if (keyed) fst::ReadType(stream_, &entry_.key);
      ReadHeader();
      entry_.arc_type == "log64" ? ReadBody<double>() : ReadBody<float>();
    } catch (const std::ios_base::failure&) {
      throw InvalidArgument(
          (keyed ? "the archive's entry '" + Excerpt(entry_.key) + "'" : "the FST") +
          " is cut short or damaged");
    }
    return std::move(entry_);
  }

 private:
  void Check(bool ok) {
    if (!ok) stream_.setstate(std::ios_base::failbit);
  }

  template <class T>
  T Take() {
    const std::string_view bytes = buffer_.Take(sizeof(T));
    Check(bytes.size() == sizeof(T));
    return NumberAt<T>(bytes, 0);
  }

  void ReadHeader() {
    Check(NumberAt<int32_t>(buffer_.rest(), 0) == kFstMagic && header_.Read(stream_, entry_.key));
    if (header_.FstType() != "vector" && header_.FstType() != "const") {
      throw InvalidArgument("the FST's type is '" + Excerpt(header_.FstType()) +
                            "'; expected vector or const, as `fstconvert --fst_type=vector` gives");
    }
    entry_.arc_type = header_.ArcType();
    if (entry_.arc_type != "standard" && entry_.arc_type != "log" && entry_.arc_type != "log64") {
      throw InvalidArgument("the arc type is '" + Excerpt(entry_.arc_type) +
                            "'; expected standard, log or log64");
    }
    Check(std::min(header_.Start(), header_.NumStates()) >= fst::kNoStateId &&
          std::max(header_.Start(), header_.NumStates()) < kMaxArcs);
    entry_.transducer.start = static_cast<int32_t>(header_.Start());
    entry_.input_names = ReadNames(fst::FstHeader::HAS_ISYMBOLS);
    entry_.output_names = ReadNames(fst::FstHeader::HAS_OSYMBOLS);
  }

  LabelNames ReadNames(int32_t flag) {
    LabelNames names;
    if ((header_.GetFlags() & flag) == 0) return names;
    Check(Take<int32_t>() == kSymbolsMagic);
    std::string name;
    fst::ReadType(stream_, &name);  // The table's own.
    Take<int64_t>();                // Its next free label.
    for (auto left = Take<int64_t>(); left > 0; --left) {
      fst::ReadType(stream_, &name);
      names.emplace(Take<int64_t>(), name);
    }
    return names;
  }

  template <class Cost>
  void ReadBody() {
    header_.FstType() == "const" ? ReadConst<Cost>() : ReadVector<Cost>();
  }

  template <class Cost>
  void ReadArcs(int32_t state, int64_t count, size_t padding) {
    for (int64_t index = 0; index < count; ++index) {
      const auto input = Take<int32_t>();
      const auto output = Take<int32_t>();
      const auto cost = Take<Cost>();
      entry_.transducer.arcs.push_back({state, Take<int32_t>(), input, output, cost});
      Check(buffer_.Take(padding).size() == padding);
    }
  }

  // Each state's final cost, its count of arcs, and those. An FST that was written to a pipe may
  // lack the count of its states, and then ends with the file.
  template <class Cost>
  void ReadVector() {
    Check(header_.Version() == kVersion);
    const int64_t states = header_.NumStates();
    for (int32_t state = 0; states < 0 ? !buffer_.rest().empty() : state < states; ++state) {
      entry_.transducer.final_costs.push_back(Take<Cost>());
      const auto arcs = Take<int64_t>();
      Check(arcs >= 0 && state < kMaxArcs);
      ReadArcs<Cost>(state, arcs, 0);
    }
  }

  // All the states, each with its range of the arcs, and then all the arcs as they lie in memory.
  template <class Cost>
  void ReadConst() {
    const bool aligned = header_.Version() == kAlignedConstVersion;
    Check(aligned || header_.Version() == kVersion);
    const auto align = [&] { buffer_.Take(aligned ? -offset() & (kAlignment - 1) : 0); };
    align();
    std::vector<uint32_t> counts;
    int64_t arcs = 0;
    for (int64_t state = 0; state < header_.NumStates(); ++state) {
      entry_.transducer.final_costs.push_back(Take<Cost>());
      Check(Take<uint32_t>() == arcs);
      arcs += counts.emplace_back(Take<uint32_t>());
      Take<uint64_t>();  // Its counts of epsilons.
    }
    Check(arcs == header_.NumArcs());
    align();
    for (size_t state = 0; state < counts.size(); ++state) {
      ReadArcs<Cost>(static_cast<int32_t>(state), counts[state], sizeof(Cost) - sizeof(int32_t));
    }
  }

  ByteBuffer buffer_;
  std::istream stream_;
  fst::FstHeader header_;
  FstEntry entry_;
};

}  // namespace

bool IsBinaryFst(std::string_view bytes) {
  const auto magic = NumberAt<int32_t>(bytes, 0);
  return magic == kFstMagic || magic == fst::kSTTableMagicNumber ||
         magic == fst::kSTListMagicNumber;
}

FstReader::FstReader(std::string_view bytes) : bytes_(bytes), magic_(NumberAt<int32_t>(bytes, 0)) {
  if (magic_ != fst::kSTTableMagicNumber) {
    if (bytes.size() < kArchiveHeader) throw InvalidArgument("the file is cut short");
    starts_ = {magic_ == kFstMagic ? 0 : kArchiveHeader};
    return;
  }
  // The index ends the file: the count, each entry's offset, and the count again.
  int64_t at = static_cast<int64_t>(bytes.size()) - 8;
  const auto count = NumberAt<int64_t>(bytes, at);
  bool whole = count >= 0 && count <= (at - 16) / 8 && at >= 16 &&
               NumberAt<int64_t>(bytes, at - 8 * count - 8) == count;
  for (int64_t next = at; whole && static_cast<int64_t>(starts_.size()) < count;) {
    starts_.push_back(NumberAt<int64_t>(bytes, at -= 8));
    whole = starts_.back() >= kArchiveHeader && starts_.back() < next;
    next = starts_.back();
  }
  if (!whole || (count == 0 ? at - 8 : starts_.back()) != kArchiveHeader) {
    throw InvalidArgument("the archive is cut short or damaged: its index is missing");
  }
  bytes_ = bytes.substr(0, at - 8);
}

std::vector<FstEntry> FstReader::Next() {
  std::vector<FstEntry> entries;
  if (starts_.empty()) return entries;
  const int64_t limit = starts_.back() + kBytesAtOnce;
  if (magic_ == fst::kSTTableMagicNumber) {
    std::vector<int64_t> starts;
    for (; !starts_.empty() && starts_.back() < limit; starts_.pop_back()) {
      starts.push_back(starts_.back());
    }
    entries.resize(starts.size());
    starts.push_back(starts_.empty() ? static_cast<int64_t>(bytes_.size()) : starts_.back());
    ParallelFor(static_cast<int64_t>(entries.size()), [&](int64_t index, int /*thread*/) {
      EntryReader reader(bytes_.substr(0, starts[index + 1]), starts[index]);
      entries[index] = reader.Read(/*keyed=*/true);
    });
  } else if (magic_ == fst::kSTListMagicNumber) {
    // An empty key ends the list.
    const std::string_view end("\0\0\0\0", 4);
    for (int64_t& at = starts_.back(); at < limit && bytes_.substr(at, 4) != end;) {
      EntryReader reader(bytes_, at);
      entries.push_back(reader.Read(/*keyed=*/true));
      at = reader.offset();
    }
  } else {
    entries.push_back(EntryReader(bytes_, starts_.back()).Read(/*keyed=*/false));
    starts_.clear();
  }
  return entries;
}

}  // namespace treadle
