#include "treadle/fst/compose.h"

#include <algorithm>

#include "tools/common/command.h"
#include "tools/common/graph_files.h"
#include "tools/common/progress.h"
#include "treadle/base/check.h"
#include "treadle/base/parallel.h"

namespace treadle::tools {
namespace {

// Text has none. `log` and `log64` differ only in precision, but `standard` is another semiring.
std::string ArcTypeOf(const std::string& first, const std::string& second) {
  if (first.empty() || second.empty()) return first + second;
  Require((first == "standard") == (second == "standard"),
          "the first FST has {} arcs and the second has {} arcs; expected one semiring", first,
          second);
  return first;
}

FileGraph ComposePair(const FileGraph& unit, const FileGraph& temporal, bool connect,
                      int32_t stride) {
  const LabelNames& left = unit.entry.output_names;
  const LabelNames& right = temporal.entry.input_names;
  Require(left.empty() || right.empty() || left == right,
          "the first FST's output symbol table differs from the second's input symbol table");
  std::vector<ArcOrigin> origins;
  FileGraph result{Compose(unit.graph, temporal.graph, connect, &origins),
                   {.key = unit.entry.key.empty() ? temporal.entry.key : unit.entry.key,
                    .arc_type = ArcTypeOf(unit.entry.arc_type, temporal.entry.arc_type),
                    .input_names = unit.entry.input_names,
                    .output_names = temporal.entry.output_names}};
  // The result has the first FST's input labels, whatever they are, as with fstcompose. Only a
  // label that gives a position and nothing else is completed with the unit.
  const std::vector<Transducer::Arc>& inputs = unit.entry.transducer.arcs;
  for (size_t index = 0; index < origins.size(); ++index) {
    const int32_t origin = origins[index].unit_arc;
    if (origin < 0 || origin >= std::ssize(inputs)) continue;
    const int32_t input = inputs[origin].input;
    if (input % stride != 0) result.graph.arcs[index].unit = input % stride - 1;
    if (input == 0) result.graph.arcs[index].unit = kEpsilon;
  }
  return result;
}

void RunCompose(const Arguments& arguments) {
  const std::string& unit_path = arguments.Operand(0, "UNIT");
  const std::string& temporal_path = arguments.Operand(1, "TEMPORAL");
  Require<OptionError>(unit_path != "-" || temporal_path != "-",
                       "only one of the two can be the standard input");
  GraphWriter writer(arguments);
  const auto units = GraphReader(unit_path, GraphKind::kUnitSchema, arguments).All();
  const auto temporals = GraphReader(temporal_path, GraphKind::kTemporalSchema, arguments).All();
  const size_t count = units.size() == 1 ? temporals.size() : units.size();
  Require(temporals.size() == count || temporals.size() == 1,
          "{} has {} FSTs and {} has {}; expected as many of each, or one to use with all",
          InputName(unit_path), units.size(), InputName(temporal_path), temporals.size());

  std::vector<FileGraph> lattices(count);
  Progress progress("Composing", std::ssize(lattices));
  ParallelFor(std::ssize(lattices), [&](int64_t index, int /*thread*/) {
    lattices[index] = ComposePair(units[index % units.size()], temporals[index % temporals.size()],
                                  arguments.Has("connect"), ReadStride(arguments));
    progress.Advance();
  });
  progress.Clear();
  for (const FileGraph& lattice : lattices) {
    if (std::ranges::count(lattice.graph.arcs, kTerminal, &Arc::unit) > 0) continue;
    fmt::print(stderr, "a composition has no path; the unit schema comes first\n");
    break;
  }
  const bool weighted = count > 0 && HasWeights(lattices[0].graph);
  writer.Write(std::move(lattices), GraphKind::kLattice, {}, weighted);
}

std::vector<FlagGroup> Flags() {
  return {{"Composition", {{"connect", "", "Drop the states that lie on no path"}}},
          GraphOutputFlags(),
          FstTextFlags()};
}

const Registration kRegistration({
    .name = "compose",
    .summary = "Compose a unit schema with a temporal schema",
    .usage = "UNIT TEMPORAL [--connect] [options]",
    .details = "Each file is an FST, a FAR archive or text, in OpenFst's form, k2's or that of "
               "`treadle schema`.\nArcs need no sorting. Archives are paired in order; a single "
               "FST goes with every entry.",
    .example = "treadle compose unit.fst temporal.fst --connect -o lattice.fst\n"
               "treadle compose unit.far temporal.far --format far | treadle score -",
    .max_operands = 2,
    .flags = Flags,
    .run = RunCompose,
});

}  // namespace
}  // namespace treadle::tools
