#include <fst/extensions/far/sttable.h>

#include <algorithm>
#include <array>
#include <memory>

#include "treadle/fst/binary_file.h"
#include "treadle/fst/openfst.h"
#include "treadle/io/unicode.h"

namespace treadle {
namespace {

// An OutputFile as a stream's buffer, which can tell where it is.
class FileBuffer : public std::streambuf {
 public:
  explicit FileBuffer(OutputFile& file) : file_(file) {
    setp(block_.data(), block_.data() + block_.size());
  }

 private:
  int sync() override {
    file_.Write({pbase(), static_cast<size_t>(pptr() - pbase())});
    written_ += pptr() - pbase();
    setp(pbase(), epptr());
    return 0;
  }
  int_type overflow(int_type letter) override {
    sync();
    return sputc(traits_type::to_char_type(letter));
  }
  pos_type seekoff(off_type by, std::ios_base::seekdir from, std::ios_base::openmode) override {
    return by == 0 && from == std::ios_base::cur ? written_ + (pptr() - pbase()) : -1;
  }

  OutputFile& file_;
  std::array<char, 1 << 16> block_{};
  int64_t written_ = 0;
};

// Calls `write` with a stream that lets the file's errors through.
template <class Write>
void WithStream(OutputFile& file, const Write& write) {
  FileBuffer buffer(file);
  std::ostream stream(&buffer);
  stream.exceptions(std::ios_base::badbit);
  write(stream);
  stream.flush();
}

std::unique_ptr<fst::SymbolTable> TableOf(const LabelNames& names) {
  if (names.empty()) return nullptr;
  auto table = std::make_unique<fst::SymbolTable>("treadle");
  for (const auto& [label, name] : names) table->AddSymbol(name, label);
  return table;
}

template <class FstArc>
void WriteAs(std::ostream& stream, const FstEntry& entry) {
  auto machine = ToFst<FstArc>(entry.transducer);
  machine.SetInputSymbols(TableOf(entry.input_names).get());
  machine.SetOutputSymbols(TableOf(entry.output_names).get());
  if (!machine.Write(stream, fst::FstWriteOptions(entry.key))) {
    throw Error("OpenFst could not write the FST");
  }
}

void WriteEntry(std::ostream& stream, const FstEntry& entry) {
  if (entry.arc_type == "standard") return WriteAs<fst::StdArc>(stream, entry);
  if (entry.arc_type == "log") return WriteAs<fst::LogArc>(stream, entry);
  WriteAs<fst::Log64Arc>(stream, entry);
}

}  // namespace

void WriteFst(OutputFile& file, const FstEntry& entry) {
  WithStream(file, [&](std::ostream& stream) { WriteEntry(stream, entry); });
}

// OpenFst's own writer takes only a file's name, which would rule out pipes and whole-file
// replacing.
void WriteFar(OutputFile& file, const std::vector<FstEntry>& entries) {
  const auto stray = std::is_sorted_until(
      entries.begin(), entries.end(), [](const auto& a, const auto& b) { return a.key < b.key; });
  if (stray != entries.end()) {
    throw InvalidArgument("an archive's keys must be in order, but '" + Excerpt(stray->key) +
                          "' is not");
  }
  WithStream(file, [&](std::ostream& stream) {
    fst::WriteType(stream, fst::kSTTableMagicNumber);
    fst::WriteType(stream, fst::kSTTableFileVersion);
    std::vector<int64_t> starts;
    for (const FstEntry& entry : entries) {
      starts.push_back(stream.tellp());
      fst::WriteType(stream, entry.key);
      WriteEntry(stream, entry);
    }
    fst::WriteType(stream, starts);
    fst::WriteType(stream, static_cast<int64_t>(starts.size()));
  });
}

}  // namespace treadle
