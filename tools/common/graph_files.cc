#include "tools/common/graph_files.h"

#include <algorithm>
#include <utility>

#include "tools/common/naming_flags.h"
#include "treadle/base/parallel.h"
#include "treadle/base/reading.h"
#include "treadle/fst/text_file.h"
#include "treadle/schema/graph_order.h"
#include "treadle/schema/schemas.h"

namespace treadle::tools {
namespace {

LabelNames ReadNames(const Arguments& arguments, std::string_view flag) {
  if (!arguments.Has(flag)) return {};
  const std::string path = arguments.Text(flag);
  return Within(InputName(path), [&] { return ParseLabelNames(ReadFile(path)); });
}

std::string ReadFormat(const Arguments& arguments) {
  const std::initializer_list<std::string_view> formats = {"text", "k2",  "fst", "fst-text", "far",
                                                           "dot",  "svg", "png", "pdf"};
  if (arguments.Has("format")) return arguments.Choice("format", formats);
  std::string extension = ReadFormatName(arguments);
  if (std::ranges::count(formats, extension) > 0) return extension;
  RequirePlainOutput(arguments);
  return "text";
}

// The two schemas get the same table for their units, or OpenFst would not compose them.
void NameLabels(const Graph& graph, GraphKind kind, const std::vector<std::string>& symbols,
                int32_t stride, FstEntry& entry) {
  LabelNames units = {{0, "<eps>"}};
  LabelNames frames = units;
  LabelNames placed_units = units;
  for (const std::string& name : symbols) units.emplace(units.size(), name);
  for (const Arc& arc : graph.arcs) {
    if (arc.unit == kTerminal) continue;
    const std::string& unit =
        units.try_emplace(std::max(arc.unit + 1, 0), fmt::format("#{}", arc.unit)).first->second;
    if (arc.frame >= 0) frames.try_emplace(arc.frame + 1, fmt::format("t{}", arc.frame));
    if (kind == GraphKind::kTemporalSchema) continue;
    placed_units.try_emplace(PositionLabel(arc, stride), fmt::format("{}@{}", unit, arc.position));
  }
  entry.input_names = kind == GraphKind::kTemporalSchema ? units : placed_units;
  entry.output_names = kind == GraphKind::kUnitSchema ? units : frames;
}

}  // namespace

int32_t ReadStride(const Arguments& arguments) {
  return static_cast<int32_t>(arguments.Integer(kStrideFlag.name, kLabelStride, 2));
}

void CheckDrawable(GraphKind kind, int64_t frames, int64_t labels, const Vocabulary& vocabulary,
                   PictureFormat format) {
  treadle::CheckDrawable(frames * (labels + 1), format);
  // Parallel arcs share an edge, so a temporal schema may have far more arcs than are drawn.
  constexpr int64_t kMaxBundledArcs = int64_t{1} << 24;
  Require(kind != GraphKind::kTemporalSchema || format == PictureFormat::kDot ||
              frames * vocabulary.size <= kMaxBundledArcs,
          "the temporal schema has {} arcs, too many to draw; give fewer frames or outputs",
          frames * vocabulary.size);
}

bool HasWeights(const Graph& graph) {
  return std::ranges::any_of(graph.arcs, [](const Arc& arc) { return arc.weight != 0; });
}

FlagGroup FstTextFlags() {
  return {"Input",
          {{"acceptor", "", "OpenFst text has one label per arc"},
           {"isymbols", "FILE", "The symbol table for the input labels of OpenFst text"},
           {"osymbols", "FILE", "Likewise for the output labels"},
           kStrideFlag}};
}

GraphReader::GraphReader(const std::string& path, GraphKind kind, const Arguments& arguments)
    : name_(InputName(path)),
      kind_(kind),
      stride_(ReadStride(arguments)),
      acceptor_(arguments.Has("acceptor")),
      text_entry_{.arc_type = "",
                  .input_names = ReadNames(arguments, "isymbols"),
                  .output_names = ReadNames(arguments, "osymbols")},
      file_(MapFile(path, IsBinaryFst)) {}

std::vector<FileGraph> GraphReader::Read() {
  const bool first = !std::exchange(started_, true);
  const std::string_view bytes = file_.bytes;
  if (first && IsBinaryFst(bytes)) binary_.emplace(bytes);
  std::vector<FstEntry> entries;
  if (binary_) {
    entries = binary_->Next();
  } else if (first && IsArcList(bytes)) {
    Graph graph = ParseArcList(bytes, kind_);
    Validate(graph);
    return {{std::move(graph), {.arc_type = ""}}};
  } else if (first) {
    // It is what a failed command leaves in a pipe, so it does not pass for an FST with no path.
    Require(!bytes.empty(), "it is empty");
    ParseFstText(bytes, acceptor_, text_entry_);
    entries.push_back(std::move(text_entry_));
  }
  std::vector<FileGraph> graphs(entries.size());
  ParallelFor(std::ssize(entries), [&](int64_t index, int /*thread*/) {
    graphs[index] = {Decode(entries[index].transducer, kind_, stride_), std::move(entries[index])};
  });
  return graphs;
}

std::vector<FileGraph> GraphReader::Next() {
  return Within(name_, [this] { return Read(); });
}

std::vector<FileGraph> GraphReader::All() {
  std::vector<FileGraph> all;
  for (std::vector<FileGraph> some; !(some = Next()).empty();) {
    std::move(some.begin(), some.end(), std::back_inserter(all));
  }
  return all;
}

FlagGroup GraphOutputFlags() {
  return {"Output",
          {{"output", "FILE", "In place of the standard output", 'o'},
           {"format", "NAME",
            "text, k2, fst (OpenFst's binary form), fst-text, far (an archive), dot, svg, png or "
            "pdf. By default the output's extension, or else text"},
           {"arc-type", "log64|log|standard", "For fst and far"},
           {"tokens", "FILE", "A token table, for symbol tables and pictures"}}};
}

GraphWriter::GraphWriter(const Arguments& arguments)
    : format_(ReadFormat(arguments)),
      stride_(ReadStride(arguments)),
      tokens_(ReadTokens(arguments)),
      output_(ReadOutputPath(arguments)) {
  if (format_ != "fst" && format_ != "far") arguments.Forbid({"arc-type"}, "with this format");
  if (format_ == "text" || format_ == "k2") arguments.Forbid({"tokens"}, "with this format");
  if (arguments.Has("arc-type")) {
    arc_type_ = arguments.Choice("arc-type", {"log64", "log", "standard"});
  }
}

std::optional<PictureFormat> GraphWriter::picture() const {
  const bool drawn = format_ == "dot" || format_ == "svg" || format_ == "png" || format_ == "pdf";
  return drawn ? std::optional(ParsePictureFormat(format_)) : std::nullopt;
}

FstEntry GraphWriter::EntryOf(FileGraph file, GraphKind kind, const GraphNotes& notes) const {
  FstEntry entry = std::move(file.entry);
  entry.transducer = Encode(file.graph, kind, stride_);
  entry.arc_type = arc_type_.value_or(entry.arc_type.empty() ? "log64" : entry.arc_type);
  if (!tokens_.empty()) {
    Require<OptionError>(notes.topology && notes.vocabulary,
                         "--tokens is of no use here: symbol tables come from the inputs");
    NameLabels(file.graph, kind, SymbolNames(*notes.topology, *notes.vocabulary, tokens_), stride_,
               entry);
  }
  return entry;
}

void GraphWriter::Write(std::vector<FileGraph> graphs, GraphKind kind, const GraphNotes& notes,
                        bool weighted) {
  Require<OptionError>(is_archive() || graphs.size() == 1,
                       "there are {} graphs, and only --format far holds other than one",
                       graphs.size());
  if (is_archive()) {
    // An archive is sorted by key, so numbers are padded to one width.
    const size_t width = std::to_string(std::max<size_t>(graphs.size(), 1) - 1).size();
    std::vector<FstEntry> entries;
    for (FileGraph& file : graphs) {
      if (file.entry.key.empty()) file.entry.key = fmt::format("{:0{}}", entries.size(), width);
      entries.push_back(EntryOf(std::move(file), kind, notes));
    }
    WriteFar(output_, entries);
  } else if (format_ == "fst") {
    WriteFst(output_, EntryOf(std::move(graphs[0]), kind, notes));
  } else if (format_ == "fst-text") {
    WriteFstText(output_, EntryOf(std::move(graphs[0]), kind, notes));
  } else if (format_ == "text" || format_ == "k2") {
    const ArcColumns plain = weighted ? ArcColumns::kWeighted : ArcColumns::kPlain;
    WriteArcList(output_, std::move(graphs[0].graph), kind,
                 format_ == "k2" ? ArcColumns::kK2 : plain);
  } else {
    output_.Write(DrawGraph(graphs[0].graph, notes, {ParsePictureFormat(format_), tokens_}));
  }
  output_.Commit();
}

}  // namespace treadle::tools
