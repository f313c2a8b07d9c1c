#include <algorithm>
#include <array>

#include "tools/common/batch.h"
#include "tools/common/command.h"
#include "tools/common/corpus.h"
#include "tools/common/draw_file.h"
#include "tools/common/graph_files.h"
#include "tools/common/loss_flags.h"
#include "tools/common/naming_flags.h"
#include "tools/common/progress.h"
#include "treadle/base/check.h"
#include "treadle/base/text.h"
#include "treadle/draw/attention.h"
#include "treadle/draw/batch.h"
#include "treadle/draw/graph.h"
#include "treadle/io/output_file.h"
#include "treadle/schema/schemas.h"

namespace treadle::tools {
namespace {

constexpr std::array<std::string_view, 6> kSubjects = {"unit",    "temporal", "lattice",
                                                       "heatmap", "topology", "attention"};

PictureFormat ReadFormat(const Arguments& arguments) {
  const std::string name = ReadFormatName(arguments);
  return name.empty() ? PictureFormat::kSvg : ParsePictureFormat(name);
}

std::string FromFlags(std::string_view subject, const Arguments& arguments,
                      const PictureOptions& picture) {
  Require<OptionError>(subject != "heatmap", "a heat map needs a batch or a weighted lattice");
  Require<OptionError>(!HasBatch(arguments), "`draw {}` takes no batch", subject);
  arguments.Forbid({"utterance"}, "without a batch");
  const LossOptions options = ReadLossOptions(arguments);
  const Topology topology = MakeTopology(options);
  if (subject == "topology") return DrawTopology(topology, picture);

  Require<OptionError>(options.blank.has_value(), "--blank is required");
  const Vocabulary vocabulary =
      MakeVocabulary(topology, arguments.Integer("vocab-size", {}, 1), *options.blank);
  const GraphNotes notes{.topology = topology, .vocabulary = vocabulary};
  if (subject == "unit") {
    return DrawGraph(UnitSchema(topology, vocabulary, arguments.Integers("targets")), notes,
                     picture);
  }
  const int64_t frames = arguments.Integer("frames", {}, 1);
  if (subject == "temporal") {
    CheckDrawable(GraphKind::kTemporalSchema, frames, 0, vocabulary, picture.format);
    return DrawGraph(TemporalSchema(topology, vocabulary, static_cast<int>(frames)), notes,
                     picture);
  }
  const std::vector<int> labels = arguments.Integers("targets");
  CheckDrawable(GraphKind::kLattice, frames, std::ssize(labels), vocabulary, picture.format);
  return DrawGraph(Grid(topology, vocabulary, labels, static_cast<int>(frames)), notes, picture);
}

std::string FromBatch(BatchView view, const Arguments& arguments, const PictureOptions& picture) {
  arguments.Forbid({"frames", "vocab-size"}, "with a batch");
  const Loss loss(ReadLossOptions(arguments));
  const auto backend = OpenDevice(arguments);
  const Batch batch = LoadBatch(arguments, *backend);
  BatchSelection selection{.view = view};
  if (arguments.Has("utterance")) selection.utterance = arguments.Integer("utterance");
  return DrawBatch(*backend, loss, batch.model, batch.transcripts, selection, picture);
}

// The row that --utterance names by its id or its number. Without it, the first `count`.
std::span<const ManifestRow> ChooseRows(const Arguments& arguments,
                                        std::span<const ManifestRow> rows, size_t count) {
  if (!arguments.Has("utterance")) return rows.first(std::min(count, rows.size()));
  const std::string name = arguments.Text("utterance");
  const auto found = std::ranges::find(rows, name, &ManifestRow::id);
  if (found != rows.end()) return {found, 1};
  const int64_t index = ParseNumber<int64_t>(name).value_or(-1);
  Require<OptionError>(index >= 0 && index < std::ssize(rows),
                       "--utterance is '{}'; expected a row's id, or a number from 0 to {}", name,
                       rows.size() - 1);
  return rows.subspan(index, 1);
}

std::string FromModel(std::string_view subject, const Arguments& arguments,
                      PictureOptions picture) {
  constexpr size_t kPageRows = 100;
  Require<OptionError>(subject == "heatmap" || subject == "lattice" || subject == "attention",
                       "`draw {}` takes no model", subject);
  arguments.Forbid({"frames", "vocab-size", "batch-seconds", "shard"}, "with --model");
  const Corpus corpus(arguments);
  const SpeechModel& model = corpus.model();
  picture.tokens = corpus.tokens();
  picture.frame_shift = model.frame_shift();
  const auto rows =
      ChooseRows(arguments, corpus.rows(), picture.format == PictureFormat::kHtml ? kPageRows : 1);
  if (subject == "attention") {
    if (picture.title.empty()) picture.title = rows[0].id;
    std::optional<int> layer;
    if (arguments.Has("layer")) layer = arguments.Integer("layer");
    return DrawAttention(AttentionWeights(model, rows[0]), layer, picture);
  }
  BatchSelection selection{.view = ParseBatchView(subject)};
  for (const ManifestRow& row : rows) selection.ids.push_back(row.id);
  const nn::JointBatch batch = PrepareBatch(model, rows);
  const Loss loss(model.loss);
  Transcripts transcripts = batch.transcripts();
  const auto band = subject == "heatmap" ? BandIfLong(model, loss, batch) : std::nullopt;
  if (band) transcripts.band = band->view();
  return DrawBatch(model.backend(), loss, batch.joint(), transcripts, selection, picture);
}

std::string Picture(std::string_view subject, const Arguments& arguments,
                    const PictureOptions& picture) {
  if (subject != "attention") arguments.Forbid({"layer"}, "without `draw attention`");
  if (subject == "attention" || HasCorpus(arguments)) return FromModel(subject, arguments, picture);
  if (subject != "topology" && HasGraphFile(arguments)) {
    return DrawGraphFile(subject, arguments, picture);
  }
  arguments.Forbid(FstTextFlags(), "without a graph file");
  const bool heat_map = subject == "heatmap";
  if (!HasBatch(arguments) || (!heat_map && subject != "lattice")) {
    return FromFlags(subject, arguments, picture);
  }
  return FromBatch(heat_map ? BatchView::kHeatMap : BatchView::kLattice, arguments, picture);
}

void RunDraw(const Arguments& given) {
  const std::vector<std::string>& operands = given.operands();
  const bool named = !operands.empty() && std::ranges::count(kSubjects, operands[0]) > 0;
  Require<OptionError>(
      named ||
          (operands.size() < 2 && (HasBatch(given) || HasCorpus(given) || given.Has("targets"))),
      "say what to draw: unit, temporal, lattice, heatmap, topology, attention or a file");
  const Arguments arguments = named ? given.Shifted() : given;
  const PictureOptions picture{.format = ReadFormat(arguments),
                               .tokens = ReadTokens(arguments),
                               .title = arguments.Text("title", ""),
                               .frame_shift = ReadFrameShift(arguments)};
  const bool heat_map = picture.format == PictureFormat::kHtml || HasCorpus(arguments);
  const std::string subject = named ? operands[0] : heat_map ? "heatmap" : "lattice";
  OutputFile output(ReadOutputPath(arguments));
  Progress progress("Drawing");
  const std::string bytes = Picture(subject, arguments, picture);
  progress.Clear();
  output.Write(bytes);
  output.Commit();
}

std::vector<FlagGroup> Flags() {
  return {{"Output",
           {{"output", "FILE", "In place of the standard output", 'o'},
            {"format", "svg|png|pdf|dot|html", "By default the output's extension, or else svg"},
            {"title", "TEXT", "A heading"},
            {"utterance", "N",
             "Of a batch, an archive or a manifest, where an id will do. By default the first; for "
             "html, all"},
            {"layer", "N", "For attention: only this layer of the encoder"}}},
          NamingFlags(),
          {"Without a batch",
           {{"frames", "T", "How many frames"},
            {"vocab-size", "V", "How many outputs, with the blank"}}},
          LossFlags(),
          BatchFlags(),
          CorpusFlags(),
          FstTextFlags(),
          DeviceFlags()};
}

const Registration kRegistration({
    .name = "draw",
    .summary = "Draw a schema, a lattice, a topology, a heat map or attention",
    .usage = "unit|temporal|lattice --targets 1,2 --frames T --vocab-size V --blank N [options]\n"
             "lattice|heatmap BATCH --blank N [--utterance N] [options]\n"
             "lattice|heatmap|attention --model DIR --manifest FILE [--utterance ID] [options]\n"
             "topology [--topology NAME | --topology-file FILE] [options]\n"
             "[unit|temporal|lattice|heatmap] FST [--blank N] [options]",
    .details =
        "Graphs come as svg, png, pdf or dot, and all but dot need Graphviz. A batch's lattice "
        "shows\n"
        "occupancy as line width, and the best path. A heat map shows the same for a lattice of "
        "any\n"
        "size, as svg or as an html page with zoom and values on hover; png and pdf need librsvg.\n"
        "Without a batch, --targets is a list of token ids.",
    .example =
        "treadle draw lattice --targets 1,2 --frames 4 --vocab-size 3 --blank 0 -o lattice.svg\n"
        "treadle draw lattice batch.npz --blank 0 --utterance 2 --tokens tokens.txt -o "
        "lattice.png\n"
        "treadle draw heatmap batch.npz --blank 0 --tokens tokens.txt -o batch.html\n"
        "treadle draw topology --topology ctc -o ctc.pdf",
    .max_operands = 2,
    .flags = Flags,
    .run = RunDraw,
});

}  // namespace
}  // namespace treadle::tools
