#include "treadle/io/sound_file.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <mutex>
#include <vector>

#include "treadle/base/check.h"
#include "treadle/base/text.h"
#include "treadle/io/input_file.h"

namespace treadle {
namespace {

constexpr size_t kBlock = 1 << 16;

std::FILE* FileOf(void* data) { return static_cast<std::FILE*>(data); }

// A file whose end can be found only by reading up to it.
constexpr SF_VIRTUAL_IO kEndless = {
    .get_filelen = [](void* /*data*/) -> sf_count_t { return SF_COUNT_MAX; },
    .seek = [](sf_count_t offset, int whence, void* data) -> sf_count_t {
      const bool moved = whence != SEEK_END && std::fseek(FileOf(data), offset, whence) == 0;
      return moved ? std::ftell(FileOf(data)) : -1;
    },
    .read = [](void* to, sf_count_t count, void* data) -> sf_count_t {
      return static_cast<sf_count_t>(std::fread(to, 1, count, FileOf(data)));
    },
    .write = nullptr,
    .tell = [](void* data) -> sf_count_t { return std::ftell(FileOf(data)); }};

}  // namespace

SoundFile::SoundFile(const std::string& path, double needed) : name_(InputName(path)), path_(path) {
  if (std::error_code missing; path == "-" || std::filesystem::is_other(path, missing)) Spool(path);
  Open();
  CheckLoggedSizes();
  const int type = info_.format & SF_FORMAT_TYPEMASK;
  if (type == SF_FORMAT_NIST) CheckSphere();
  // If an MP3 has no header, its length is guessed from its size, and reading stops at the guess.
  const auto most = static_cast<int64_t>(std::fmin(std::fmax(needed, 0) * info_.samplerate, 1e18));
  if (type == SF_FORMAT_MPEG && most >= info_.frames) {
    stream_ = OpenBytes(path_);
    Open();
  }
  if (info_.frames < SF_COUNT_MAX) return;
  Require(type != SF_FORMAT_OGG, "{} is damaged or cut short: it does not end with a whole page",
          name_);
  const int64_t frames = Skip(most);  // It is FLAC or MP3 that was written to a pipe.
  Open();
  info_.frames = frames;
}

bool SoundFile::Seek(int64_t frame) {
  return frame == 0 || (stream_ ? Skip(frame) : sf_seek(get(), frame, SEEK_SET)) == frame;
}

SoundFile::Bytes SoundFile::OpenBytes(const std::string& path) const {
  Bytes bytes(path == "-" ? fdopen(dup(STDIN_FILENO), "rb") : std::fopen(path.c_str(), "rbe"),
              std::fclose);
  Require(bytes != nullptr, "cannot read {}: {}", name_, std::strerror(errno));
  return bytes;
}

// From a pipe, libsndfile reads only some formats, and cannot tell that they are whole.
void SoundFile::Spool(const std::string& path) {
  const Bytes pipe = OpenBytes(path);
  spool_.reset(fdopen(memfd_create("audio", MFD_CLOEXEC), "wb"));
  std::vector<char> block(kBlock);
  bool ok = spool_ != nullptr;
  for (size_t total = 0; ok && std::feof(pipe.get()) == 0;) {
    const size_t count = std::fread(block.data(), 1, block.size(), pipe.get());
    total += count;
    Require(total <= size_t{4} << 30, "{} goes on past the limit of 4 GiB for a pipe", name_);
    ok = std::ferror(pipe.get()) == 0 && std::fwrite(block.data(), 1, count, spool_.get()) == count;
  }
  if (!ok || std::fflush(spool_.get()) != 0)
    Fail("cannot read {}: {}", name_, std::strerror(errno));
  path_ = fmt::format("/proc/self/fd/{}", fileno(spool_.get()));
}

void SoundFile::Open() {
  static std::mutex mutex;  // libsndfile keeps the cause of a failed open in a global.
  const std::scoped_lock lock(mutex);
  SF_VIRTUAL_IO endless = kEndless;
  info_ = {};
  if (stream_) std::fseek(stream_.get(), 0, SEEK_SET);
  file_.reset(stream_ ? sf_open_virtual(&endless, SFM_READ, &info_, stream_.get())
                      : sf_open(path_.c_str(), SFM_READ, &info_));
  Require(file_ != nullptr, "cannot read {} as audio: {}", name_, sf_strerror(nullptr));
}

// libsndfile reads what is left of a cut file, and only notes "data : 96002 (should be 63986)".
void SoundFile::CheckLoggedSizes() const {
  constexpr int64_t kUnknownSize = 0x7E000000;  // Writers to pipes give this or more.
  std::array<char, 2048> log{};
  const int length = sf_command(get(), SFC_GET_LOG_INFO, log.data(), log.size());
  // Of WAV, AIFF, AU, W64 and RF64.
  std::vector<std::string_view> sizes = {"data", "SSND", "Data", "riff", "Riff"};
  // Some writers get the whole file's size wrong, so it counts only if tags have filled the log.
  if (length >= std::ssize(log) - 2) sizes.insert(sizes.end(), {"RIFF", "FORM"});
  for (const std::string_view line : Lines(log.data())) {
    const std::vector<std::string_view> words = Split(line, " :)");
    if (!line.ends_with(')') || words.size() < 5 || words.end()[-3] != "(should") continue;
    const int64_t promised = ParseNumber<int64_t>(words.end()[-4]).value_or(0);
    const int64_t found = ParseNumber<int64_t>(words.back()).value_or(promised);
    if (std::ranges::count(sizes, words[0]) == 0 || promised >= kUnknownSize) continue;
    Require(found >= promised, "{} is cut short: it lacks {} of the bytes that its header promises",
            name_, promised - found);
  }
}

// libsndfile ignores the count in a SPHERE header.
void SoundFile::CheckSphere() const {
  std::string header(1024, ' ');
  header.resize(std::fread(header.data(), 1, header.size(), OpenBytes(path_).get()));
  const std::vector<std::string_view> words = Split(header, " \r\n");
  const auto field = std::ranges::find(words, "sample_count");
  if (words.end() - field < 3) return;
  const int64_t promised = ParseNumber<int64_t>(field[2]).value_or(0);
  Require(info_.frames >= promised,
          "{} is cut short: it has {} samples, but its header promises {}", name_, info_.frames,
          promised);
}

// Reads up to `most` frames, and returns how many there were.
int64_t SoundFile::Skip(int64_t most) {
  std::vector<float> block(kBlock);
  int64_t frames = 0;
  for (int64_t count = 1; count > 0; frames += count) {
    const int64_t wanted = std::min<int64_t>(std::ssize(block) / info_.channels, most - frames);
    count = sf_readf_float(get(), block.data(), wanted);
    Require(sf_error(get()) == 0, "{} is damaged or cut short: {}", name_, sf_strerror(get()));
  }
  return frames;
}

}  // namespace treadle
