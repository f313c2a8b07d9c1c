// Where `treadle align` writes: the alignments, and the report on a corpus.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tools/common/arguments.h"
#include "treadle/io/alignment_writer.h"
#include "treadle/io/output_file.h"
#include "treadle/model/review.h"

namespace treadle::tools {

/// --format, or else by the ending of --output.
AlignmentFormat ReadAlignmentFormat(const Arguments& arguments);

/// For the formats that hold one utterance: --output as a folder with a file for each.
class AlignmentFolder {
 public:
  /// Nothing if the output is one file. Throws OptionError if that cannot hold the utterances.
  static std::optional<AlignmentFolder> Open(const Arguments& arguments, size_t utterances);

  /// Returns why not, if the id cannot name a file.
  std::optional<std::string> Write(const std::string& id, std::string_view text);

 private:
  std::filesystem::path path_;
  std::string ending_;
};

/// A line for each utterance, the one that fits worst first.
class CorpusReport {
 public:
  CorpusReport(const std::string& path, double frame_shift)
      : file_(path), frame_shift_(frame_shift) {}

  void Add(const ManifestRow& row, const Review& review);
  void Commit();

 private:
  struct Line {
    std::pair<double, double> badness;
    std::string text;
  };

  OutputFile file_;
  double frame_shift_;
  std::vector<Line> lines_;
};

}  // namespace treadle::tools
