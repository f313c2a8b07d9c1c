#include "treadle/schema/template_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "treadle/base/reading.h"
#include "treadle/base/text.h"

namespace treadle {
namespace {

using Words = std::vector<std::string_view>;

// In the order of OutputKind. A name that ends in a colon takes an index.
constexpr std::array<std::string_view, 10> kOutputs = {
    "blank",     "label",      "previous-label", "unit:",     "big-blank:",
    "duration:", "mean-token", "max-token",      "max-other", "sum-other"};
constexpr std::string_view kAhead = "@next";

// In the order of When's bits.
constexpr std::array<std::string_view, 12> kConditions = {
    "first-position",  "not-first-position", "last-position",  "not-last-position", "first-frame",
    "not-first-frame", "last-frame",         "not-last-frame", "to-last-frame",     "to-end",
    "not-to-end",      "new-label"};

constexpr std::array<std::string_view, 7> kFields = {"from",  "to",     "frames", "advance",
                                                     "reads", "weight", "when"};

// The index of `word` among `names`, where `_` may stand for `-`.
int Choose(std::string_view what, std::string_view word, std::span<const std::string_view> names) {
  std::string spelled(word);
  std::replace(spelled.begin(), spelled.end(), '_', '-');
  const auto found = std::find(names.begin(), names.end(), spelled);
  if (found == names.end()) {
    Fail("unknown {} '{}'; expected one of {}", what, word, fmt::join(names, ", "));
  }
  return static_cast<int>(found - names.begin());
}

template <class T>
T Number(std::string_view what, std::string_view word) {
  const std::optional<T> value = ParseNumber<T>(word);
  Require(value.has_value(), "{} is '{}'; expected a {}number", what, word,
          std::is_integral_v<T> ? "whole " : "");
  return *value;
}

Output ParseOutput(std::string_view word) {
  Output output;
  if (word.ends_with(kAhead)) {
    output.ahead = 1;
    word.remove_suffix(kAhead.size());
  }
  if (const size_t colon = word.find(':'); colon != std::string_view::npos) {
    output.index = Number<int>(word.substr(0, colon), word.substr(colon + 1));
    word = word.substr(0, colon + 1);
  }
  output.kind = static_cast<OutputKind>(Choose("output", word, kOutputs));
  return output;
}

// The words before any comment. Commas part words as spaces do, and `=` is a word of its own.
Words WordsOf(std::string_view line) {
  Words words;
  for (std::string_view piece : Split(line.substr(0, line.find('#')), " \t,")) {
    while (!piece.empty()) {
      words.push_back(piece.substr(0, std::max<size_t>(1, piece.find('='))));
      piece.remove_prefix(words.back().size());
    }
  }
  return words;
}

class Parser {
 public:
  Parser() { topology_.states.clear(); }

  // Any line but a step's.
  void Declare(const Words& words) {
    constexpr std::array<std::string_view, 4> kKeywords = {"state", "durations", "rows", "step"};
    const std::string_view keyword = kKeywords[Choose("keyword", words[0], kKeywords)];
    Require(words.size() > 1 && words[1] != "=" && (words.size() == 2 || words[2] != "="),
            "'{}' needs a {} after it", keyword, keyword.starts_with("st") ? "name" : "value");
    if (keyword == "step") return;
    if (keyword == "state") return AddState(words);
    Require(words.size() == 2, "'{}' takes one value, not {}", keyword, words.size() - 1);
    if (keyword == "durations") topology_.durations = Number<int>(keyword, words[1]);
    if (keyword == "rows") {
      constexpr std::array<std::string_view, 2> kRows = {"per-cell", "per-frame"};
      topology_.frame_rows = Choose("kind of rows", words[1], kRows) == 1;
    }
  }

  void EndDeclarations() {
    std::vector<State>& states = topology_.states;
    if (states.empty()) states = Topology().states;
    if (std::none_of(states.begin(), states.end(), [](const State& s) { return s.final; })) {
      for (State& state : states) state.final = true;
    }
  }

  void AddStep(const Words& words) {
    Step step{.name = std::string(words[1])};
    uint32_t given = 0;
    for (auto at = words.begin() + 2; at != words.end();) {
      const int field = Choose("field", *at, kFields);
      Require((given >> field & 1U) == 0, "'{}' is given twice", *at);
      given |= 1U << field;
      Require(words.end() - at > 2 && at[1] == "=", "expected {}=VALUE", *at);
      auto end = std::find(at + 2, words.end(), "=");
      if (end != words.end()) --end;  // The next field's name.
      Require(end > at + 2, "expected {}=VALUE", *at);
      SetField(step, kFields[field], {at + 2, end});
      at = end;
    }
    Require(topology_.states.size() == 1 || (given & 3U) == 3,
            "there are several states, so step '{}' needs from= and to=", step.name);
    topology_.steps.push_back(std::move(step));
    Validate(topology_);
  }

  const Topology& topology() const { return topology_; }

 private:
  void AddState(const Words& words) {
    Require(topology_.states.size() < kMaxStates, "more than {} states", kMaxStates);
    for (const State& state : topology_.states) {
      Require(state.name != words[1], "state '{}' is declared twice", state.name);
    }
    State state{std::string(words[1]), /*final=*/false};
    for (const std::string_view mark : std::span(words).subspan(2)) {
      constexpr std::array<std::string_view, 2> kMarks = {"start", "final"};
      if (Choose("mark", mark, kMarks) == 1) {
        state.final = true;
        continue;
      }
      Require(!has_start_, "there is already a start state");
      has_start_ = true;
      topology_.start = static_cast<int>(topology_.states.size());
    }
    topology_.states.push_back(std::move(state));
  }

  int StateNamed(std::string_view name) const {
    for (int state = 0; state < std::ssize(topology_.states); ++state) {
      if (topology_.states[state].name == name) return state;
    }
    Fail("there is no state '{0}'; declare it with 'state {0}'", name);
  }

  void SetField(Step& step, std::string_view field, const Words& values) const {
    if (field == "reads" || field == "when") {
      for (const std::string_view value : values) {
        if (field == "reads" && value != "none") step.reads.push_back(ParseOutput(value));
        if (field == "when" && value != "always") {
          step.when |= 1U << Choose("condition", value, kConditions);
        }
      }
      return;
    }
    Require(values.size() == 1, "'{}' takes one value, but has {}", field,
            fmt::join(values, " and "));
    const std::string_view value = values[0];
    if (field == "from") step.from = StateNamed(value);
    if (field == "to") step.to = StateNamed(value);
    if (field == "advance") step.advance = Number<int>(field, value);
    if (field == "weight") step.weight = Number<double>(field, value);
    if (field == "frames") {
      step.frames = value == "any" ? kAnyFrames : Number<int>(field, value);
      Require(value == "any" || step.frames >= 0, "frames is {}; expected 0 or more, or 'any'",
              value);
    }
  }

  Topology topology_;
  bool has_start_ = false;
};

// Calls `read` with the words of each line that has any, and puts the line's number in its errors.
template <class Read>
void ForEachLine(std::string_view text, const Read& read) {
  for (LineReader lines(text); const auto line = lines.NextFilled();) {
    const Words words = WordsOf(*line);
    if (words.empty()) continue;
    Within(fmt::format("line {} of the topology", lines.number()), [&] { read(words); });
  }
}

std::string_view Word(std::string_view name) {
  Require(!name.empty() && name.find_first_of(" \t\r\n,=#") == std::string_view::npos,
          "'{}' cannot be a name in a template: expected one word without ',', '=' or '#'", name);
  return name;
}

std::string FormatOutput(const Output& output) {
  const std::string_view name = kOutputs[static_cast<int>(output.kind)];
  return fmt::format("{}{}{}", name, name.ends_with(':') ? std::to_string(output.index) : "",
                     output.ahead > 0 ? kAhead : "");
}

std::string FormatStep(const Topology& topology, const Step& step, size_t name_width) {
  std::string line = fmt::format("step {:{}}", Word(step.name), name_width);
  if (topology.states.size() > 1) {
    line += fmt::format(" from={} to={}", topology.states[step.from].name,
                        topology.states[step.to].name);
  }
  line += step.frames == kAnyFrames ? " frames=any" : fmt::format(" frames={}", step.frames);
  line += fmt::format(" advance={}", step.advance);
  for (const char* lead = " reads="; const Output& read : step.reads) {
    line += std::exchange(lead, ",") + FormatOutput(read);
  }
  if (step.reads.empty()) line += " reads=none";
  if (step.weight != 0) line += fmt::format(" weight={}", step.weight);
  const char* lead = " when=";
  for (size_t bit = 0; bit < kConditions.size(); ++bit) {
    if ((step.when >> bit & 1U) != 0) line.append(std::exchange(lead, ",")) += kConditions[bit];
  }
  return line + '\n';
}

}  // namespace

Topology ParseTopology(std::string_view text) {
  RequireText(text, "the topology");
  constexpr size_t kMaxBytes = 1 << 20;
  Require(text.size() <= kMaxBytes, "the topology has {} bytes; the limit is {}", text.size(),
          kMaxBytes);
  Parser parser;
  ForEachLine(text, [&](const Words& words) { parser.Declare(words); });
  parser.EndDeclarations();
  ForEachLine(text, [&](const Words& words) {
    if (words[0] == "step") parser.AddStep(words);
  });
  Validate(parser.topology());
  return parser.topology();
}

std::string FormatTopology(const Topology& topology) {
  Validate(topology);
  std::string text;
  if (topology.frame_rows) text += "rows per-frame\n";
  if (topology.durations > 0) text += fmt::format("durations {}\n", topology.durations);
  if (topology.states != Topology().states) {
    for (int index = 0; const State& state : topology.states) {
      text += fmt::format("state {}{}{}\n", Word(state.name),
                          index++ == topology.start ? " start" : "", state.final ? " final" : "");
    }
  }
  size_t name_width = 0;
  for (const Step& step : topology.steps) name_width = std::max(name_width, step.name.size());
  for (const Step& step : topology.steps) text += FormatStep(topology, step, name_width);
  return text;
}

}  // namespace treadle
