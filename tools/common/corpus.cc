#include "tools/common/corpus.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <unordered_map>

#include "tools/common/batch.h"
#include "tools/common/loss_flags.h"
#include "tools/common/naming_flags.h"
#include "treadle/api/open.h"
#include "treadle/base/reading.h"
#include "treadle/base/text.h"
#include "treadle/io/input_file.h"
#include "treadle/io/unicode.h"
#include "treadle/io/words.h"

namespace treadle::tools {
namespace {

namespace fs = std::filesystem;

const Arguments& Checked(const Arguments& arguments) {
  Require<OptionError>(arguments.Has("model"), "--model is required");
  Require<OptionError>(arguments.Has("manifest") != arguments.Has("audio"),
                       "give either --manifest or --audio");
  if (!arguments.operands().empty()) {
    Fail<OptionError>("'{}' is of no use with --model", arguments.operands()[0]);
  }
  arguments.Forbid(BatchFlags(), "with --model");
  arguments.Forbid({"frame-shift"}, "with --model, which has its own");
  if (arguments.Has("manifest")) arguments.Forbid({"text", "text-file"}, "with --manifest");
  if (arguments.Has("audio")) arguments.Forbid({"shard"}, "with --audio");
  if (arguments.Has("text")) arguments.Forbid({"text-file"}, "with --text");
  return arguments;
}

// Results are told apart by their ids. A shard could not see that another one has the same.
std::vector<ManifestRow> WithRepeatsMarked(std::vector<ManifestRow> rows) {
  std::unordered_map<std::string_view, const ManifestRow*> owners;
  for (ManifestRow& row : rows) {
    if (!row.problem.empty()) continue;
    const auto [owner, first] = owners.emplace(row.id, &row);
    if (!first) row.problem = fmt::format("it has the same id as {}", owner->second->source);
  }
  return rows;
}

// Every Nth row, so that a manifest sorted by length still gives jobs of one size.
std::vector<ManifestRow> Shard(std::vector<ManifestRow> rows, const std::string& shard) {
  const size_t slash = std::min(shard.find('/'), shard.size());
  const int index = ParseNumber<int>(shard.substr(0, slash)).value_or(-1);
  const int count = ParseNumber<int>(shard.substr(std::min(slash + 1, shard.size()))).value_or(0);
  Require<OptionError>(index >= 0 && index < count,
                       "--shard is '{}'; expected I/N with I from 0 to N - 1, such as 0/8", shard);
  std::vector<ManifestRow> own;
  for (size_t at = index; at < rows.size(); at += count) own.push_back(std::move(rows[at]));
  return own;
}

std::string ReadTranscript(const std::string& path) {
  const std::string bytes = ReadFile(path, kMaxTranscriptBytes);
  RequireText(bytes, InputName(path));
  std::string text;
  for (const std::string_view line : Lines(bytes)) text.append(line) += ' ';
  return Respaced(text);
}

std::vector<ManifestRow> ReadRows(const Arguments& arguments) {
  if (arguments.Has("manifest")) {
    return Shard(WithRepeatsMarked(ReadManifest(arguments.Text("manifest"))),
                 arguments.Text("shard", "0/1"));
  }
  ManifestRow row = RowOfAudio(arguments.Text("audio"));
  if (arguments.Has("text")) row.text = arguments.Text("text");
  if (arguments.Has("text-file")) row.text = ReadTranscript(arguments.Text("text-file"));
  return {row};
}

ModelOptions ReadModelOptions(const Arguments& arguments) {
  if (!arguments.Has("dtype")) return {};
  return {FindFloatType(arguments.Text("dtype"))};
}

// Another topology brings its own options. What says where the model's outputs are stays.
LossOptions StartingLoss(const Arguments& arguments, const LossOptions& own) {
  const bool other = arguments.Has("topology-file") ||
                     (arguments.Has("topology") && arguments.Text("topology") != own.topology);
  return other ? LossOptions{.blank = own.blank, .hat = own.hat} : own;
}

void ProtectInputs(const Arguments& arguments, std::string_view output,
                   const std::vector<ManifestRow>& rows) {
  if (std::error_code missing; !fs::is_regular_file(arguments.Text(output, ""), missing)) return;
  RequireNoInput(arguments, output);
  for (const ManifestRow& row : rows) RequireOtherFile(arguments, output, row.audio.path);
  for (const auto& file : fs::directory_iterator(arguments.Text("model"))) {
    const fs::path ending = file.path().extension();
    if (ending == ".json" || ending == ".safetensors" || ending == ".model") {
      RequireOtherFile(arguments, output, file.path());
    }
  }
}

}  // namespace

FlagGroup CorpusFlags() {
  return {"From audio",
          {{"model", "DIR", "a Parakeet checkpoint's folder, or one that `treadle train` wrote"},
           {"manifest", "FILE", "JSON Lines, with audio_filepath and text or tokens"},
           {"audio", "FILE", "one recording, in place of a manifest"},
           {"text", "TEXT", "what is said in it"},
           {"text-file", "FILE", "the same, from a file"},
           {"shard", "I/N", "take only row I and every Nth after it, counting from 0"},
           {"batch-seconds", "X", "the audio in a batch (default 120 on the CPU, 1200 on a GPU)"},
           {"dtype", "float32|bfloat16",
            "of the matrix products (default float32 on the CPU, bfloat16 on a GPU)"}}};
}

bool HasCorpus(const Arguments& arguments) {
  return std::ranges::any_of(CorpusFlags().flags,
                             [&](const Flag& flag) { return arguments.Has(flag.name); });
}

Corpus::Corpus(const Arguments& arguments)
    : arguments_(Checked(arguments)),
      backend_(OpenDevice(arguments)),
      rows_(ReadRows(arguments)),
      tokens_(ReadTokens(arguments)) {
  const Progress progress("Loading the model");
  model_ = LoadModel(*backend_, arguments.Text("model"), ReadModelOptions(arguments));
  model_.SetLoss(ReadLossOptions(arguments, StartingLoss(arguments, model_.loss)));
  if (tokens_.empty() && model_.tokenizer) tokens_ = model_.tokenizer->tokens();
  for (const char* flag : {"output", "report"}) ProtectInputs(arguments, flag, rows_);
  const auto place = [&](const char* flag) {
    return fs::weakly_canonical(fs::absolute(arguments.Text(flag, "-")));
  };
  Require<OptionError>(!arguments.Has("report") || place("report") != place("output"),
                       "--report and the alignments would go to the same place");
}

CorpusOptions Corpus::Start(std::string label, bool with_output) {
  if (with_output) output_.emplace(ReadOutputPath(arguments_));
  progress_.emplace(std::move(label), std::ssize(rows_));
  CorpusOptions options;
  if (arguments_.Has("batch-seconds")) options.batch_seconds = arguments_.Number("batch-seconds");
  options.on_progress = [this](int64_t rows) {
    std::fflush(stdout);  // A reader at the end of a pipe need not wait for a full buffer.
    progress_->Advance(rows);
  };
  options.on_bad_row = [this](const ManifestRow& row, const std::string& problem) {
    Note(row, problem);
    ++bad_rows_;
  };
  return options;
}

void Corpus::Note(const ManifestRow& row, const std::string& problem) {
  progress_->Clear();
  fmt::print(stderr, "{}\n", row.Blame(problem));
}

void Corpus::Write(std::string_view text) {
  static const bool kTerminal = isatty(STDOUT_FILENO) != 0;
  if (kTerminal && output_->is_standard_output()) progress_->Clear();
  output_->Write(text);
}

bool Corpus::Finish() {
  progress_.reset();
  const bool worthwhile = bad_rows_ == 0 || bad_rows_ < rows_.size();
  if (worthwhile && output_) output_->Commit();
  return worthwhile;
}

void Corpus::RequireAllRows() const {
  Require<Error>(bad_rows_ == 0, "{} of {} rows could not be used{}", bad_rows_, rows_.size(),
                 bad_rows_ < rows_.size() ? "; the others were written" : "");
}

}  // namespace treadle::tools
