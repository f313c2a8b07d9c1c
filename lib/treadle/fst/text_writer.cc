#include <fmt/compile.h>
#include <fmt/format.h>

#include <algorithm>

#include "treadle/base/check.h"
#include "treadle/base/parallel.h"
#include "treadle/fst/text_file.h"
#include "treadle/io/unicode.h"

namespace treadle {
namespace {

using Text = fmt::memory_buffer;

// Writes what `format(index, text)` appends for each index, a block for each thread at a time.
template <class Format>
void WriteLines(OutputFile& file, int64_t count, const Format& format) {
  constexpr int64_t kBlock = 1 << 14;
  std::vector<Text> texts(HostThreads());
  const int64_t at_once = kBlock * std::ssize(texts);
  for (int64_t first = 0; first < count; first += at_once) {
    ParallelRanges(std::min(at_once, count - first), kBlock, [&](int64_t begin, int64_t end) {
      Text& text = texts[begin / kBlock];
      for (int64_t index = begin; index < end; ++index) format(first + index, text);
    });
    for (Text& text : texts) {
      file.Write({text.data(), text.size()});
      text.clear();
    }
  }
}

void EndWithCost(double cost, Text& text) {
  if (cost == kNotFinal) {
    fmt::format_to(fmt::appender(text), "\tInfinity");
  } else if (cost != 0) {
    fmt::format_to(fmt::appender(text), FMT_COMPILE("\t{}"), cost);
  }
  text.push_back('\n');
}

void AddLabel(int32_t label, const LabelNames& names, Text& text) {
  if (const auto found = names.find(label); found != names.end()) {
    fmt::format_to(fmt::appender(text), FMT_COMPILE("\t{}"), found->second);
  } else {
    fmt::format_to(fmt::appender(text), FMT_COMPILE("\t{}"), label);
  }
}

void CheckName(int32_t label, const LabelNames& names) {
  const auto found = names.find(label);
  if (found != names.end() && found->second.find_first_of(" \t\r\n") != std::string::npos) {
    Fail("the symbol '{}' has white space, which OpenFst's text form cannot hold",
         Excerpt(found->second));
  }
}

}  // namespace

void WriteFstText(OutputFile& file, const FstEntry& entry) {
  const Transducer& transducer = entry.transducer;
  for (const Transducer::Arc& arc : transducer.arcs) {
    CheckName(arc.input, entry.input_names);
    CheckName(arc.output, entry.output_names);
  }
  // The first line names the start state.
  if (transducer.start >= 0 &&
      (transducer.arcs.empty() || transducer.arcs[0].source != transducer.start)) {
    file.Write(fmt::format("{}\tInfinity\n", transducer.start));
  }
  WriteLines(file, std::ssize(transducer.arcs), [&](int64_t index, Text& text) {
    const Transducer::Arc& arc = transducer.arcs[index];
    fmt::format_to(fmt::appender(text), FMT_COMPILE("{}\t{}"), arc.source, arc.destination);
    AddLabel(arc.input, entry.input_names, text);
    AddLabel(arc.output, entry.output_names, text);
    EndWithCost(arc.cost, text);
  });
  WriteLines(file, std::ssize(transducer.final_costs), [&](int64_t state, Text& text) {
    if (transducer.final_costs[state] == kNotFinal) return;
    fmt::format_to(fmt::appender(text), FMT_COMPILE("{}"), state);
    EndWithCost(transducer.final_costs[state], text);
  });
}

void WriteArcList(OutputFile& file, Graph graph, GraphKind kind, ArcColumns columns) {
  if (columns == ArcColumns::kK2) {
    // k2 cannot read an infinite weight. And the final state's line alone would be OpenFst's text
    // for one free path, so a dead end stands in for no arcs.
    std::erase_if(graph.arcs, [](const Arc& arc) { return arc.weight == -kNotFinal; });
    if (graph.arcs.empty()) graph = {3, {{.destination = 1, .unit = 0}}};
  }
  if (!std::ranges::is_sorted(graph.arcs, {}, &Arc::source)) {
    std::ranges::stable_sort(graph.arcs, {}, &Arc::source);
  }
  WriteLines(file, std::ssize(graph.arcs), [&](int64_t index, Text& text) {
    const Arc& arc = graph.arcs[index];
    const fmt::appender out(text);
    fmt::format_to(out, FMT_COMPILE("{} {} {} {}"), arc.source, arc.destination, arc.unit,
                   kind == GraphKind::kUnitSchema ? arc.unit : arc.frame);
    if (kind != GraphKind::kTemporalSchema) fmt::format_to(out, FMT_COMPILE(" {}"), arc.position);
    if (columns != ArcColumns::kPlain) fmt::format_to(out, FMT_COMPILE(" {}"), arc.weight);
    text.push_back('\n');
  });
  if (columns == ArcColumns::kK2) {
    file.Write(fmt::format("{}\n", graph.states - 1));
  }
}

}  // namespace treadle
