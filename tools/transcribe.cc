#include <optional>

#include "tools/common/command.h"
#include "tools/common/corpus.h"
#include "tools/common/loss_flags.h"
#include "tools/common/naming_flags.h"
#include "treadle/base/check.h"
#include "treadle/io/words.h"

namespace treadle::tools {
namespace {

std::optional<std::string> Reference(const SpeechModel& model, const ManifestRow& row) {
  if (!row.tokens) return model.tokenizer ? row.text : std::nullopt;
  try {
    const std::string spelled = model.Text(model.Labels(row, model.vocabulary()));
    return model.tokenizer ? row.text.value_or(spelled) : spelled;
  } catch (const InvalidArgument& error) {
    fmt::print(stderr, "{}\n", row.Blame(fmt::format("it is not scored: {}", error.what())));
    return std::nullopt;
  }
}

void RunTranscribe(const Arguments& arguments) {
  const SearchOptions search = {.beam = static_cast<int>(arguments.Integer("beam", 0, 0, 1024))};
  const auto words = arguments.Has("normalize") ? WithoutCaseAndPunctuation : Respaced;
  RequirePlainOutput(arguments);
  Corpus corpus(arguments);
  WordErrors errors;
  int scored = 0;
  TranscribeCorpus(corpus.model(), corpus.rows(), search, corpus.Start("Transcribing"),
                   [&](const ManifestRow& row, const Hypothesis& heard) {
                     const std::string text = corpus.model().Text(heard.labels);
                     corpus.Write(fmt::format("{}\t{}\n", row.id, text));
                     if (const auto said = Reference(corpus.model(), row)) {
                       errors += CountWordErrors(words(*said), words(text));
                       ++scored;
                     }
                   });
  corpus.Finish();
  if (scored > 0) {
    fmt::print(stderr,
               "WER {:.2f}%: {} errors in {} words of {} rows ({} substituted, {} deleted, {} "
               "inserted)\n",
               100 * errors.rate(), errors.errors(), errors.words, scored, errors.substitutions,
               errors.deletions, errors.insertions);
  }
  corpus.RequireAllRows();
}

std::vector<FlagGroup> Flags() {
  return {CorpusFlags(),
          {"Search and output",
           {{"beam", "N", "keep N hypotheses in each frame (default 0, which is greedy search)"},
            {"normalize", "", "ignore case and punctuation when counting errors"},
            {"output", "FILE", "in place of the standard output", 'o'}}},
          DeviceFlags()};
}

const Registration kRegistration({
    .name = "transcribe",
    .summary = "Turn recordings into text with a model",
    .usage = "--model DIR --manifest FILE [--beam N] [options]\n"
             "--model DIR --audio FILE [options]",
    .details = "Prints one line per row: id<TAB>text. If rows have transcripts, the word error "
               "rate goes to\nstderr. A bad row is named there too, the others go on, and the exit "
               "code is 1.",
    .example = "treadle transcribe --model run --manifest test.jsonl --beam 4\n"
               "treadle transcribe --model run --audio hello.flac",
    .flags = Flags,
    .run = RunTranscribe,
});

}  // namespace
}  // namespace treadle::tools
