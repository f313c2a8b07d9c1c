#include "treadle/schema/topology.h"

#include <algorithm>

#include "treadle/base/check.h"
#include "treadle/schema/schedule.h"

namespace treadle {
namespace {

void ValidateRead(const Topology& topology, const Step& step, const Output& read) {
  Require(read.ahead == 0 || read.ahead == 1, "step '{}' reads {} positions ahead; expected 0 or 1",
          step.name, read.ahead);
  Require(read.index >= 0, "step '{}' reads output {}; expected 0 or more", step.name, read.index);
  Require(read.kind != OutputKind::kDuration || read.index < topology.durations,
          "step '{}' reads duration {}, but the topology has {} durations", step.name, read.index,
          topology.durations);
  Require(!IsSet(read.kind) || !topology.frame_rows,
          "step '{}' reads a set of tokens, which needs a row per position, not one per frame",
          step.name);
}

void ValidateStep(const Topology& topology, const Step& step) {
  const int states = static_cast<int>(topology.states.size());
  Require(std::min(step.from, step.to) >= 0 && std::max(step.from, step.to) < states,
          "step '{}' leads from state {} to state {}, but there are {} states", step.name,
          step.from, step.to, states);
  Require(step.frames >= kAnyFrames && step.frames <= kMaxStepFrames,
          "step '{}' consumes {} frames; expected 0 to {}", step.name, step.frames, kMaxStepFrames);
  Require(step.advance == 0 || step.advance == 1, "step '{}' advances {} labels; expected 0 or 1",
          step.name, step.advance);
  // Scores are floats, and +inf would give NaN.
  Require(step.weight <= 1e30, "step '{}' has the weight {}; expected at most 1e30", step.name,
          step.weight);
  Require(step.reads.size() <= kMaxReads, "step '{}' reads {} outputs; the limit is {}", step.name,
          step.reads.size(), kMaxReads);
  Require(step.frames != kAnyFrames || (step.reads.empty() && step.advance == 0),
          "step '{}' consumes any number of frames, so it can neither read nor advance", step.name);
  for (const Output& read : step.reads) ValidateRead(topology, step, read);
}

bool StaysInCell(const Step& step) { return step.frames == 0 && step.advance == 0; }

// A step that stays in its cell and enters `state` from a state that is not yet placed.
const Step* Blocker(const Topology& topology, const std::vector<bool>& placed, int state) {
  for (const Step& step : topology.steps) {
    if (StaysInCell(step) && step.to == state && !placed[step.from]) return &step;
  }
  return nullptr;
}

// Every state that is not placed has a blocker, so walking them backwards ends in a cycle.
[[noreturn]] void FailOnCycle(const Topology& topology, const std::vector<bool>& placed) {
  int first = static_cast<int>(std::find(placed.begin(), placed.end(), false) - placed.begin());
  for (size_t i = 0; i < placed.size(); ++i) first = Blocker(topology, placed, first)->from;
  std::string cycle = topology.states[first].name;
  int state = first;
  do {
    const Step& step = *Blocker(topology, placed, state);
    state = step.from;
    cycle = fmt::format("{} -({})-> {}", topology.states[state].name, step.name, cycle);
  } while (state != first);
  Fail("the topology has a cycle that consumes no frame and no label: {}", cycle);
}

}  // namespace

bool Step::emits() const {
  return advance == 1 &&
         std::find(reads.begin(), reads.end(), Output{OutputKind::kLabel}) != reads.end();
}

std::vector<int> StateOrder(const Topology& topology) {
  const int states = static_cast<int>(topology.states.size());
  Require(states <= kMaxStates, "the topology has {} states; the limit is {}", states, kMaxStates);
  Require(topology.start >= 0 && topology.start < states,
          "the start state is {}, but there are {} states", topology.start, states);
  Require(topology.durations >= 0 && topology.durations <= kMaxOutputs,
          "the topology has {} durations; expected 0 to {}", topology.durations, kMaxOutputs);
  Require(std::any_of(topology.states.begin(), topology.states.end(),
                      [](const State& state) { return state.final; }),
          "the topology has no final state");
  Require(!topology.steps.empty(), "the topology has no steps");
  for (const Step& step : topology.steps) ValidateStep(topology, step);

  std::vector<int> order;
  std::vector<bool> placed(states);
  while (std::ssize(order) < states) {
    int next = 0;
    while (next < states && (placed[next] || Blocker(topology, placed, next) != nullptr)) ++next;
    if (next == states) FailOnCycle(topology, placed);
    placed[next] = true;
    order.push_back(next);
  }
  return order;
}

void Validate(const Topology& topology) { MakeSchedule(topology); }

Vocabulary MakeVocabulary(const Topology& topology, int64_t size, int blank) {
  // Token ids are stored beside the scores, and a float holds integers exactly up to here.
  constexpr int kMaxSize = 1 << 24;
  Require(size > topology.durations && size <= kMaxSize, "rows have {} outputs; expected {} to {}",
          size, topology.durations + 1, kMaxSize);
  const int tokens = static_cast<int>(size) - topology.durations;
  if (blank < -tokens || blank >= tokens) {
    Fail("blank is {}, but the tokens are 0 to {}{}", blank, tokens - 1,
         topology.durations == 0 ? ""
                                 : fmt::format(" (the last {} of the {} outputs are durations)",
                                               topology.durations, size));
  }
  Vocabulary vocabulary{static_cast<int>(size), tokens, blank < 0 ? blank + tokens : blank};
  for (const Step& step : topology.steps) {
    for (const Output& read : step.reads) {
      Require(read.kind != OutputKind::kUnit || read.index < tokens,
              "step '{}' reads token {}, but the tokens are 0 to {}", step.name, read.index,
              tokens - 1);
      if (read.kind != OutputKind::kBigBlank) continue;
      Require(read.index < vocabulary.blank,
              "big blanks sit just below the blank, but blank {} leaves no room for step '{}'",
              vocabulary.blank, step.name);
      vocabulary.big_blanks = std::max(vocabulary.big_blanks, read.index + 1);
    }
  }
  return vocabulary;
}

}  // namespace treadle
