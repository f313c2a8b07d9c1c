#include <cmath>

#include "tools/common/alignment_output.h"
#include "tools/common/batch.h"
#include "tools/common/command.h"
#include "tools/common/corpus.h"
#include "tools/common/loss_flags.h"
#include "tools/common/naming_flags.h"
#include "tools/common/progress.h"
#include "treadle/base/check.h"
#include "treadle/io/alignment_writer.h"
#include "treadle/io/output_file.h"
#include "treadle/loss/loss.h"

namespace treadle::tools {
namespace {

// Counts the utterances that have no path.
class Failures {
 public:
  // Takes each utterance with its text, and returns why it has no path, if it has none.
  std::optional<std::string> Add(const Alignment& alignment, std::string_view text) {
    written_ = written_ || !text.empty();
    if (std::isfinite(alignment.cost)) return std::nullopt;
    ++count_;
    return std::isnan(alignment.cost) || std::isnan(alignment.loss)
               ? "has no path: its scores are NaN"
               : "has no path: with this topology and these scores, its transcript does not fit in "
                 "its frames";
  }

  // An empty file should then not replace an older one, or pass for a result.
  bool LeftNothing() const { return count_ > 0 && !written_; }

  void Check(const LossOptions& options, size_t utterances) const {
    Require<Error>(count_ == 0 || options.zero_infinity,
                   "{} of {} utterances could not be aligned; any others were written "
                   "(--zero-infinity accepts this)",
                   count_, utterances);
  }

 private:
  int count_ = 0;
  bool written_ = false;
};

void RunOnCorpus(const Arguments& arguments) {
  Corpus corpus(arguments);
  const AlignmentWriter writer({.format = ReadAlignmentFormat(arguments),
                                .words = arguments.Has("words"),
                                .tokens = corpus.tokens(),
                                .frame_shift = corpus.model().frame_shift()});
  auto folder = AlignmentFolder::Open(arguments, corpus.rows().size());
  std::optional<CorpusReport> report;
  if (arguments.Has("report"))
    report.emplace(arguments.Text("report"), corpus.model().frame_shift());
  const CorpusOptions options = corpus.Start("Aligning", /*with_output=*/!folder);
  SpeechModel model = corpus.model();
  model.loss.zero_infinity = true;  // So that rows with no path come here too.
  Failures failures;
  const auto write = [&](const ManifestRow& row, const Alignment& alignment) {
    const std::string text =
        writer.Format(row.id, alignment, model.Written(row), row.audio.offset.value_or(0));
    const auto failure = failures.Add(alignment, text);
    if (failure) corpus.Note(row, "it " + *failure);
    if (!folder) return corpus.Write(text);
    if (failure) return;
    if (const auto problem = folder->Write(row.id, text)) options.on_bad_row(row, *problem);
  };
  if (report) {
    ReviewCorpus(model, corpus.rows(), options, [&](const ManifestRow& row, const Review& review) {
      write(row, review.alignment);
      report->Add(row, review);
    });
  } else {
    AlignCorpus(model, corpus.rows(), options, write);
  }
  if ((failures.LeftNothing() || corpus.Finish()) && report) report->Commit();
  corpus.RequireAllRows();
  failures.Check(corpus.model().loss, corpus.rows().size());
}

void RunAlign(const Arguments& arguments) {
  if (HasCorpus(arguments)) return RunOnCorpus(arguments);
  arguments.Forbid({"report"}, "without --model");
  const Loss loss(ReadLossOptions(arguments));
  const AlignmentWriter writer({.format = ReadAlignmentFormat(arguments),
                                .words = arguments.Has("words"),
                                .tokens = ReadTokens(arguments),
                                .frame_shift = ReadFrameShift(arguments)});
  const auto backend = OpenDevice(arguments);

  Progress progress("Reading the batch");
  const Batch batch = LoadBatch(arguments, *backend);
  auto folder = AlignmentFolder::Open(arguments, batch.transcripts.logit_lengths.elements());
  std::optional<OutputFile> output;
  if (!folder) output.emplace(ReadOutputPath(arguments));
  progress.Relabel("Aligning");
  const std::vector<Alignment> alignments = loss.Align(*backend, batch.model, batch.transcripts);
  progress.Clear();
  Failures failures;
  for (int index = 0; const Alignment& alignment : alignments) {
    const std::string id = std::to_string(index++);
    const std::string text = writer.Format(id, alignment);
    const auto failure = failures.Add(alignment, text);
    if (failure) fmt::print(stderr, "treadle align: utterance {} {}\n", id, *failure);
    if (output) output->Write(text);
    if (folder && !failure) folder->Write(id, text);
  }
  if (output && !failures.LeftNothing()) output->Commit();
  failures.Check(loss.options(), alignments.size());
}

std::vector<FlagGroup> Flags() {
  return {
      {"Output",
       {{"output", "FILE",
         "In place of the standard output. For TextGrid or SRT of several utterances, a folder",
         'o'},
        {"format", "tsv|jsonl|ctm|textgrid|srt", "By default the output's extension, or else tsv"},
        {"words", "", "A line per word in place of one per token. It needs --tokens or --model"},
        {"report", "FILE",
         "With --model: rank the rows by how badly their transcripts fit, and name the suspect "
         "words"}}},
      NamingFlags(),
      LossFlags(),
      BatchFlags(),
      CorpusFlags(),
      DeviceFlags()};
}

const Registration kRegistration({
    .name = "align",
    .summary = "Find when each token or word is emitted",
    .usage = "BATCH --blank N [--tokens FILE] [--frame-shift SECONDS] [options]\n"
             "--model DIR --manifest FILE [--words] [options]",
    .details =
        "Prints each utterance's best path, one line per label, with these columns:\n\n"
        "  index position unit frame frames confidence status skipped_frames [token] [start "
        "end]\n\n"
        "With --words the word takes the place of the unit. The status is emitted, skipped or, for "
        "a\n"
        "word, partial. The topologies star, bypass, target-robust and w skip frames or labels "
        "where\n"
        "the transcript is wrong. An utterance with no path is named on stderr and makes the exit\n"
        "code 1, unless --zero-infinity is given.",
    .example = "treadle align --model run --manifest test.jsonl --words --report report.tsv\n"
               "treadle align --model parakeet --audio talk.flac --text-file talk.txt -o talk.srt\n"
               "treadle align batch.safetensors --blank 0\n"
               "treadle align batch.npz --blank 0 --tokens tokens.txt --frame-shift 0.04 --words "
               "-o a.ctm\n"
               "treadle align batch.npz --blank 0 --topology bypass --skip-token-penalty -5 "
               "--format jsonl",
    .max_operands = 1,
    .flags = Flags,
    .run = RunAlign,
});

}  // namespace
}  // namespace treadle::tools
