// Graphs as text, for the command: OpenFst's form, and lists of arcs such as k2's.
// docs/graphs.md has the columns. Errors are InvalidArgument, and name the line.
#pragma once

#include <string_view>

#include "treadle/fst/binary_file.h"

namespace treadle {

/// A symbol table's `name label` lines.
LabelNames ParseLabelNames(std::string_view text);

/// As fstcompile reads it. Labels are names where `entry` has a table; its transducer is the
/// result. Without `acceptor`, a line of three columns still shows that the text is one.
void ParseFstText(std::string_view text, bool acceptor, FstEntry& entry);

/// As fstprint prints it, with every digit of the costs.
void WriteFstText(OutputFile& file, const FstEntry& entry);

/// Whether the text is a list of arcs and not OpenFst's form.
bool IsArcList(std::string_view text);

/// Reads what WriteArcList() writes, and k2's acceptors and transducers.
Graph ParseArcList(std::string_view text, GraphKind kind);

enum class ArcColumns {
  kPlain,
  kWeighted,  ///< Each arc's weight too.
  kK2,        ///< Weights too, no arcs of log zero, and the final state on the last line.
};

/// Arcs are listed by source, as k2 needs them.
void WriteArcList(OutputFile& file, Graph graph, GraphKind kind, ArcColumns columns);

}  // namespace treadle
