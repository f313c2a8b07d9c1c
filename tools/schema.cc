// `treadle schema` and `treadle lattice`: the graphs of a topology, for a batch or for flags.

#include "tools/common/batch.h"
#include "tools/common/command.h"
#include "tools/common/graph_files.h"
#include "tools/common/loss_flags.h"
#include "tools/common/naming_flags.h"
#include "tools/common/progress.h"
#include "treadle/api/open.h"
#include "treadle/base/check.h"
#include "treadle/loss/graphs.h"
#include "treadle/loss/one_utterance.h"
#include "treadle/schema/template_text.h"

namespace treadle::tools {
namespace {

Vocabulary VocabularyOf(const Loss& loss, int64_t size) {
  return MakeVocabulary(loss.topology(), size, *loss.options().blank);
}

void WriteFromFlags(const Arguments& arguments, const Loss& loss, GraphKind kind) {
  arguments.Forbid({"utterance", "unit-schema", "temporal-schema", "logit-lengths",
                    "target-lengths", "delay-penalty", "hat", "log-probs"},
                   "without a batch");
  GraphWriter writer(arguments);
  const Vocabulary vocabulary = VocabularyOf(loss, arguments.Integer("vocab-size", {}, 1));
  const std::vector<int> labels =
      kind == GraphKind::kTemporalSchema ? std::vector<int>() : arguments.Integers("targets");
  const int64_t frames = kind == GraphKind::kUnitSchema ? 1 : arguments.Integer("frames", {}, 1);
  const int64_t length = std::ssize(labels);
  if (const auto picture = writer.picture()) {
    CheckDrawable(kind, frames, length, vocabulary, *picture);
  }
  const Transcripts transcripts{ViewOf(labels.data(), {1, length}), ViewOf(&frames, {1}),
                                ViewOf(&length, {1})};
  std::vector<FileGraph> graphs(1);
  graphs[0].graph =
      std::move(BatchedGraphs(loss, *OpenBackend({}), transcripts, vocabulary.size, kind)[0]);
  const bool weighted = HasWeights(graphs[0].graph);
  writer.Write(std::move(graphs), kind, {loss.topology(), vocabulary}, weighted);
}

void WriteFromBatch(const Arguments& arguments, const Loss& loss, GraphKind kind) {
  arguments.Forbid({"frames", "vocab-size"}, "with a batch");
  if (kind != GraphKind::kLattice) {
    arguments.Forbid({"unit-schema", "temporal-schema"}, "for making a schema");
  }
  GraphWriter writer(arguments);
  const auto backend = OpenDevice(arguments);
  Progress progress("Building the graphs");
  const Batch batch = LoadBatch(arguments, *backend);
  loss.Shapes(*backend, batch.model, batch.transcripts);  // Checks that the tensors fit together.
  Require<OptionError>(arguments.Has("utterance") || writer.is_archive() || batch.size() == 1,
                       "the batch has {} utterances; choose one with --utterance N, or write them "
                       "all with --format far",
                       batch.size());
  OneUtterance part{batch.model, batch.transcripts, -1};
  if (arguments.Has("utterance")) {
    part = SelectUtterance(loss, *backend, batch.model, batch.transcripts,
                           arguments.Integer("utterance", {}, 0, batch.size() - 1));
  }
  const auto& [model, transcripts, chosen] = part;
  const Vocabulary vocabulary = VocabularyOf(loss, CountOutputs(model));
  std::vector<Graph> made = kind == GraphKind::kLattice
                                ? WeightedGraphs(loss, *backend, model, transcripts)
                                : BatchedGraphs(loss, *backend, transcripts, vocabulary.size, kind);
  std::vector<FileGraph> graphs;
  for (int64_t b = 0; b < std::ssize(made); ++b) {
    if (chosen < 0 || b == chosen) graphs.push_back({std::move(made[b])});
  }
  if (chosen >= 0) graphs[0].entry.key = arguments.Text("utterance");
  const bool weighted =
      kind == GraphKind::kLattice || (!graphs.empty() && HasWeights(graphs[0].graph));
  progress.Clear();
  writer.Write(std::move(graphs), kind, {loss.topology(), vocabulary}, weighted);
}

void WriteGraphs(const Arguments& arguments, GraphKind kind) {
  const Loss loss(ReadLossOptions(arguments));
  (HasBatch(arguments) ? WriteFromBatch : WriteFromFlags)(arguments, loss, kind);
}

void RunSchema(const Arguments& arguments) {
  const std::string& which = arguments.Operand(0, "unit, temporal or template");
  if (which == "unit" || which == "temporal") {
    return WriteGraphs(arguments.Shifted(),
                       which == "unit" ? GraphKind::kUnitSchema : GraphKind::kTemporalSchema);
  }
  Require<OptionError>(which == "template", "expected unit, temporal or template, not '{}'", which);
  Require<OptionError>(arguments.operands().size() == 1, "a template takes no batch");
  arguments.Forbid({"format", "arc-type", "tokens"}, "with a template");
  WriteFile(ReadOutputPath(arguments), FormatTopology(MakeTopology(ReadLossOptions(arguments))));
}

std::vector<FlagGroup> Flags(FlagGroup options) {
  return {GraphOutputFlags(),
          {"Which graph",
           {{"frames", "T", "Without a batch: how many frames"},
            {"vocab-size", "V", "Without a batch: how many outputs a row has, with the blank"},
            {"utterance", "N", "Of a batch. --format far has them all by default"}}},
          std::move(options),
          BatchFlags(),
          DeviceFlags()};
}

const Registration kSchema({
    .name = "schema",
    .summary = "Write a topology's unit schema, temporal schema or template",
    .usage = "unit|temporal --targets 1,2 --frames T --vocab-size V --blank N [options]\n"
             "unit|temporal BATCH --blank N [--utterance N | --format far] [options]\n"
             "template [--topology NAME] [options]",
    .details = "As text, a unit schema's arcs are `source destination unit unit position` and a "
               "temporal\nschema's are `source destination unit frame`; then the weight, if any "
               "arc has one. Without a\nbatch, --targets is a list of token ids. A template is a "
               "starting point for --topology-file.",
    .example = "treadle schema unit --targets 1,2 --frames 3 --vocab-size 3 --blank 0\n"
               "treadle schema temporal batch.npz --blank 0 -o temporal.far\n"
               "treadle schema template --topology star --skip-frame-penalty -0.5 > mine.txt",
    .max_operands = 2,
    .flags = [] { return Flags(GraphFlags()); },
    .run = RunSchema,
});

const Registration kLattice({
    .name = "lattice",
    .summary = "Write a lattice, bare or weighted by a batch",
    .usage = "--targets 1,2 --frames T --vocab-size V --blank N [options]\n"
             "BATCH --blank N [--utterance N | --format far] [options]",
    .details = "As text, each arc is a line `source destination unit frame position`, followed "
               "by its weight, a\nlog-probability, for a batch or if any arc has one. The other "
               "formats always have weights.\nWithout a batch, --targets is a list of token ids.",
    .example = "treadle lattice --targets 1,2 --frames 3 --vocab-size 3 --blank 0\n"
               "treadle lattice batch.npz --utterance 0 --blank 0 --format fst | fstinfo\n"
               "treadle lattice batch.npz --blank 0 -o lattices.far",
    .max_operands = 1,
    .flags = [] { return Flags(LossFlags()); },
    .run = [](const Arguments& arguments) { WriteGraphs(arguments, GraphKind::kLattice); },
});

}  // namespace
}  // namespace treadle::tools
