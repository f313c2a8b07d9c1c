#include <algorithm>
#include <array>
#include <unordered_map>

#include "treadle/base/reading.h"
#include "treadle/base/text.h"
#include "treadle/fst/text_file.h"
#include "treadle/io/unicode.h"
#include "treadle/schema/graph_order.h"

namespace treadle {
namespace {

// A line's fields. Unlike Split() it allocates nothing, as there are millions.
class Row {
 public:
  Row(std::string_view text, int64_t line) : line_(line) {
    const auto is_space = [](char letter) { return letter == ' ' || letter == '\t'; };
    for (const auto* end = text.begin();; ++size_) {
      const auto* begin = std::find_if_not(end, text.end(), is_space);
      if (begin == text.end()) break;
      end = std::find_if(begin, text.end(), is_space);
      if (size_ < fields_.size()) fields_[size_] = {begin, end};
    }
  }

  int64_t line() const { return line_; }
  size_t size() const { return size_; }
  std::string_view operator[](size_t column) const { return fields_[column]; }

  [[noreturn]] void Refuse(size_t column, std::string_view expected) const {
    Fail("line {}: expected {}, but found '{}'", line_, expected, Excerpt(fields_[column]));
  }

  template <class T>
  T Number(size_t column, std::string_view what) const {
    const std::optional<T> value = ParseNumber<T>(fields_[column]);
    if (!value) Refuse(column, what);
    return *value;
  }

  // A frame or a position.
  int32_t Place(size_t column) const {
    constexpr std::string_view kWhat = "a frame or a position, from -1 to 2^30";
    const int value = Number<int>(column, kWhat);
    if (value < -1 || value > kMaxArcs) Refuse(column, kWhat);
    return value;
  }

  int32_t State(size_t column, int64_t rows) const {
    const auto state = Number<int64_t>(column, "a state");
    if (state < 0 || state >= MaxStatesFor(rows)) {
      Fail("line {}: state {} is out of range; number the states from 0", line_, state);
    }
    return static_cast<int32_t>(state);
  }

 private:
  int64_t line_;
  std::array<std::string_view, 6> fields_;  // No form has more.
  size_t size_ = 0;
};

// The lines that are not blank.
class Rows {
 public:
  explicit Rows(std::string_view text) : lines_(text) {
    Require(text.find('\0') == std::string_view::npos,
            "it is neither an OpenFst file nor UTF-8 text");
    for (LineReader lines(text); const auto line = lines.NextFilled(); ++count_) last_ = *line;
  }

  int64_t count() const { return count_; }
  size_t last_columns() const { return Row(last_, 0).size(); }

  std::optional<Row> Next() {
    const auto line = lines_.NextFilled();
    return line ? std::optional<Row>(std::in_place, *line, lines_.number()) : std::nullopt;
  }

 private:
  LineReader lines_;
  int64_t count_ = 0;
  std::string_view last_;
};

// One side's labels: names if there is a table, and otherwise numbers.
class LabelReader {
 public:
  explicit LabelReader(const LabelNames& names) {
    for (const auto& [label, name] : names) labels_.emplace(name, label);
  }

  int32_t Read(const Row& row, size_t column) const {
    if (labels_.empty()) {
      return row.Number<int>(
          column, "a label (names need a symbol table, and an acceptor's costs --acceptor)");
    }
    const auto found = labels_.find(row[column]);
    if (found == labels_.end()) row.Refuse(column, "a name that is in the symbol table");
    return found->second;
  }

 private:
  std::unordered_map<std::string_view, int32_t> labels_;
};

// Only an acceptor's arcs have three columns, and only a transducer's five.
bool IsAcceptor(Rows rows) {
  while (const auto row = rows.Next()) {
    if (row->size() == 3 || row->size() == 5) return row->size() == 3;
  }
  return false;
}

// A graph may have no final state, but not also stop in the middle of a line.
void RequireWhole(std::string_view text, bool has_final) {
  Require(has_final || text.ends_with('\n') || text.ends_with('\r'),
          "it has no final state and its last line is unfinished: the file is cut short");
}

// `attributes` is how many columns follow the first label, not counting a weight.
Arc ParseArc(const Row& row, int64_t rows, GraphKind kind, size_t attributes) {
  Arc arc{row.State(0, rows), row.State(1, rows), row.Number<int>(2, "a unit")};
  const bool terminal = arc.unit == kTerminal;
  if (attributes >= 1 && kind != GraphKind::kUnitSchema) arc.frame = row.Place(3);
  if (attributes >= 1 && kind == GraphKind::kUnitSchema) arc.unit = row.Number<int>(3, "a unit");
  if (attributes == 2) arc.position = row.Place(4);
  if (row.size() > 3 + attributes) arc.weight = row.Number<double>(3 + attributes, "a weight");
  if (terminal) arc.unit = kTerminal;
  return arc;
}

}  // namespace

LabelNames ParseLabelNames(std::string_view text) {
  RequireText(text, "it");
  LabelNames names;
  for (Rows rows(text); const auto row = rows.Next();) {
    Require(row->size() == 2, "line {}: expected a name and its label", row->line());
    Require(names.emplace(row->Number<int>(1, "a label"), (*row)[0]).second,
            "line {}: label {} already has a name", row->line(), (*row)[1]);
  }
  Require(!names.empty(), "it is empty");
  return names;
}

void ParseFstText(std::string_view text, bool acceptor, FstEntry& entry) {
  Rows rows(text);
  const size_t arc_columns = acceptor || IsAcceptor(rows) ? 3 : 4;
  const LabelReader inputs(entry.input_names);
  const LabelReader outputs(entry.output_names);
  Transducer& result = entry.transducer;
  const auto state = [&](const Row& row, size_t column) {
    const int32_t number = row.State(column, rows.count());
    if (number >= std::ssize(result.final_costs)) result.final_costs.resize(number + 1, kNotFinal);
    return number;
  };
  bool has_final = false;
  while (const auto row = rows.Next()) {
    const size_t count = row->size();
    const size_t cost_column = count <= 2 ? 1 : arc_columns;
    if (count < cost_column || count > cost_column + 1) {
      Fail("line {} has {} columns; an arc of {} has {} or {}", row->line(), count,
           arc_columns == 3 ? "an acceptor" : "a transducer", arc_columns, arc_columns + 1);
    }
    const int32_t source = state(*row, 0);
    if (result.start < 0) result.start = source;
    const double cost = count > cost_column ? row->Number<double>(cost_column, "a cost") : 0;
    if (count <= 2) {
      result.final_costs[source] = cost;
      has_final = true;
      continue;
    }
    const int32_t input = inputs.Read(*row, 2);
    result.arcs.push_back(
        {source, state(*row, 1), input, arc_columns == 3 ? input : outputs.Read(*row, 3), cost});
  }
  RequireWhole(text, has_final);
}

// OpenFst's form has neither six columns nor negative labels.
bool IsArcList(std::string_view text) {
  LineReader lines(text);
  std::optional<std::string_view> line = lines.NextFilled();
  if (line && Row(*line, 0).size() > 5) return true;
  for (; line; line = lines.NextFilled()) {
    if (line->find("-1") != std::string_view::npos && Row(*line, 0)[2] == "-1") return true;
  }
  return false;
}

Graph ParseArcList(std::string_view text, GraphKind kind) {
  Rows rows(text);
  Graph graph;
  if (rows.count() == 0) return graph;
  const size_t columns = Rows(rows).Next().value().size();
  const bool k2 = rows.last_columns() == 1;  // Its last line has the final state.
  size_t attributes = kind == GraphKind::kTemporalSchema ? 1 : 2;
  if (k2) attributes = std::clamp<size_t>(columns, 4, 6) - 4;
  bool has_final = false;
  graph.arcs.reserve(std::min<size_t>(rows.count(), text.size() / 6));
  while (const auto row = rows.Next()) {
    if (k2 && std::ssize(graph.arcs) == rows.count() - 1) {
      graph.states = std::max(graph.states, row->State(0, rows.count()) + 1);
      break;
    }
    if (row->size() != columns || columns < 3 + attributes || columns > 4 + attributes) {
      Fail("line {} has {} columns; expected {} or {}, the same on every line{}", row->line(),
           row->size(), 3 + attributes, 4 + attributes,
           k2 ? "" : " (k2's form ends with a line that has the final state)");
    }
    const Arc& arc = graph.arcs.emplace_back(ParseArc(*row, rows.count(), kind, attributes));
    graph.states = std::max({graph.states, arc.source + 1, arc.destination + 1});
    has_final |= arc.unit == kTerminal;
  }
  RequireWhole(text, has_final);
  if (!k2 && !has_final) ++graph.states;
  return graph;
}

}  // namespace treadle
