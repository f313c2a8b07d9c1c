// A model and the recordings to run it on, from the command line.
#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "tools/common/arguments.h"
#include "tools/common/progress.h"
#include "treadle/io/output_file.h"
#include "treadle/model/corpus.h"

namespace treadle::tools {

/// --model, and --manifest or --audio with --text.
FlagGroup CorpusFlags();

/// Whether any of them was given.
bool HasCorpus(const Arguments& arguments);

class Corpus {
 public:
  /// Loads the model, with any loss flags in place of its own options, and reads the manifest.
  explicit Corpus(const Arguments& arguments);

  const SpeechModel& model() const { return model_; }
  const std::vector<ManifestRow>& rows() const { return rows_; }
  /// --tokens, or else the model's.
  const TokenTable& tokens() const { return tokens_; }

  /// Opens --output, or the standard output. The result shows progress under `label`, and names
  /// bad rows on stderr.
  CorpusOptions Start(std::string label, bool with_output = true);
  void Write(std::string_view text);
  /// Names the row on stderr.
  void Note(const ManifestRow& row, const std::string& problem);
  /// Commits the output, unless every row was bad. Returns whether it did.
  bool Finish();
  /// Throws Error if there were bad rows.
  void RequireAllRows() const;

 private:
  const Arguments& arguments_;
  std::unique_ptr<Backend> backend_;
  std::vector<ManifestRow> rows_;
  SpeechModel model_;
  TokenTable tokens_;
  std::optional<OutputFile> output_;
  std::optional<Progress> progress_;
  size_t bad_rows_ = 0;
};

}  // namespace treadle::tools
