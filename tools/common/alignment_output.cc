#include "tools/common/alignment_output.h"

#include <algorithm>
#include <cmath>

#include "tools/common/naming_flags.h"
#include "treadle/base/check.h"

namespace treadle::tools {

namespace fs = std::filesystem;

AlignmentFormat ReadAlignmentFormat(const Arguments& arguments) {
  const std::string name = ReadFormatName(arguments);
  const bool chosen = arguments.Has("format") || name == "jsonl" || name == "ctm" ||
                      name == "textgrid" || name == "srt";
  if (chosen) return ParseAlignmentFormat(name);
  RequirePlainOutput(arguments);
  return AlignmentFormat::kTsv;
}

std::optional<AlignmentFolder> AlignmentFolder::Open(const Arguments& arguments,
                                                     size_t utterances) {
  const AlignmentFormat format = ReadAlignmentFormat(arguments);
  if (!HoldsOneUtterance(format)) return std::nullopt;
  AlignmentFolder folder;
  folder.path_ = arguments.Text("output", "-");
  folder.ending_ = format == AlignmentFormat::kSrt ? ".srt" : ".TextGrid";
  const bool several = utterances != 1 || arguments.Has("shard");
  const bool file =
      !fs::is_directory(folder.path_) && folder.path_.has_filename() &&
      (!several || folder.path_ == "-" || folder.path_.has_extension() || fs::exists(folder.path_));
  Require<OptionError>(!file || !several,
                       "a {} file holds one utterance, so give --format and a folder: -o DIR/",
                       folder.ending_);
  if (file) return std::nullopt;
  std::error_code error;
  fs::create_directories(folder.path_, error);
  Require<Error>(!error, "cannot make the folder {}: {}", folder.path_.string(), error.message());
  return folder;
}

std::optional<std::string> AlignmentFolder::Write(const std::string& id, std::string_view text) {
  constexpr size_t kMaxName = 220;  // OutputFile's temporary name is longer.
  std::string name;
  for (const char letter : id) {
    name += letter == '/' || letter == '%' ? fmt::format("%{:02X}", int{letter})
                                           : std::string(1, letter);
  }
  if (name.size() > kMaxName) return "its id is too long for a file's name";
  WriteFile(path_ / (name + ending_), text);
  return std::nullopt;
}

void CorpusReport::Add(const ManifestRow& row, const Review& review) {
  const Alignment& path = review.alignment;
  const auto labels =
      std::max<int64_t>(1, std::ranges::count(path.arcs, true, &AlignedArc::advances));
  const bool aligned = std::isfinite(path.cost);
  const double misfit = aligned ? review.misfit : HUGE_VAL;
  const double loss = aligned ? path.loss / static_cast<double>(labels) : HUGE_VAL;
  std::string text = fmt::format("{}\t{:.3f}\t{:.3f}\t{}\t{}", row.id, misfit, loss, review.words,
                                 review.suspects.size());
  for (const Suspect& suspect : review.suspects) {
    text += fmt::format("\t{:.2f} [{}] heard as [{}]",
                        Seconds(suspect.frame, frame_shift_, row.audio.offset.value_or(0)),
                        suspect.written, suspect.heard);
  }
  lines_.push_back({{misfit, loss}, text + '\n'});
}

void CorpusReport::Commit() {
  std::ranges::stable_sort(lines_, std::greater<>(), &Line::badness);
  for (const Line& line : lines_) file_.Write(line.text);
  file_.Commit();
}

}  // namespace treadle::tools
