// A recording opened through libsndfile, with a length that can be trusted. Not installed.
#pragma once

#include <sndfile.h>

#include <cstdio>
#include <memory>
#include <string>

namespace treadle {

class SoundFile {
 public:
  /// Throws InvalidArgument if it is no audio, or has less than its header promises. A pipe is read
  /// to its end. `needed` is how many seconds from the start will be read, or infinity.
  SoundFile(const std::string& path, double needed);

  SNDFILE* get() const { return file_.get(); }
  /// `frames` is exact, unless it covers all that is needed.
  const SF_INFO& info() const { return info_; }
  /// Before any reading. Returns whether it got there.
  bool Seek(int64_t frame);

 private:
  using Bytes = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

  Bytes OpenBytes(const std::string& path) const;
  void Spool(const std::string& path);
  void Open();
  void CheckLoggedSizes() const;
  void CheckSphere() const;
  int64_t Skip(int64_t most);

  std::string name_;
  std::string path_;  // Of bytes in which one can seek.
  Bytes spool_{nullptr, std::fclose};
  Bytes stream_{nullptr, std::fclose};  // If there is one, libsndfile reads it in place of `path_`.
  SF_INFO info_{};
  std::unique_ptr<SNDFILE, decltype(&sf_close)> file_{nullptr, sf_close};
};

}  // namespace treadle
