// Reading and writing schemas and lattices in every form that docs/graphs.md lists.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/common/arguments.h"
#include "treadle/draw/graph.h"
#include "treadle/fst/binary_file.h"
#include "treadle/io/input_file.h"
#include "treadle/io/output_file.h"

namespace treadle::tools {

inline constexpr Flag kStrideFlag = {
    "label-stride", "N", "OpenFst input labels are (position + 1) * N + unit + 1 (default 100000)"};

/// The flags that say how OpenFst's text form is to be read.
FlagGroup FstTextFlags();

/// A graph, and what its file says besides.
struct FileGraph {
  Graph graph;
  /// Its `transducer` is what the graph was decoded from; a list of arcs leaves it empty. Text has
  /// an empty `arc_type`.
  FstEntry entry{};
};

/// A file's graphs in order. The form is told by the content. Errors name the file.
class GraphReader {
 public:
  GraphReader(const std::string& path, GraphKind kind, const Arguments& arguments);

  /// The next few, so that a large archive need not fit in memory. None at the end.
  std::vector<FileGraph> Next();
  std::vector<FileGraph> All();

 private:
  std::vector<FileGraph> Read();

  std::string name_;
  GraphKind kind_;
  int32_t stride_;
  bool acceptor_;
  FstEntry text_entry_;  // With the symbol tables that the flags give.
  FileBytes file_;
  bool started_ = false;
  std::optional<FstReader> binary_;
};

/// --output, --format, --arc-type and --tokens.
FlagGroup GraphOutputFlags();

class GraphWriter {
 public:
  /// Checks the flags and opens the output.
  explicit GraphWriter(const Arguments& arguments);

  /// Whether the format holds any number of graphs, as opposed to one.
  bool is_archive() const { return format_ == "far"; }

  /// The format, if it is a picture's.
  std::optional<PictureFormat> picture() const;

  /// `weighted` gives the plain text form a column for the weight. With --tokens, FSTs get symbol
  /// tables, which needs the notes' topology and vocabulary.
  void Write(std::vector<FileGraph> graphs, GraphKind kind, const GraphNotes& notes, bool weighted);

 private:
  FstEntry EntryOf(FileGraph file, GraphKind kind, const GraphNotes& notes) const;

  std::string format_;
  std::optional<std::string> arc_type_;
  int32_t stride_;
  TokenTable tokens_;
  OutputFile output_;
};

int32_t ReadStride(const Arguments& arguments);

/// Refuses a graph that flags describe, before it is built, if it is too large for Graphviz.
void CheckDrawable(GraphKind kind, int64_t frames, int64_t labels, const Vocabulary& vocabulary,
                   PictureFormat format);

/// Whether any arc has a weight other than 0.
bool HasWeights(const Graph& graph);

}  // namespace treadle::tools
