#include <algorithm>
#include <cmath>

#include "treadle/base/check.h"
#include "treadle/model/search_space.h"
#include "treadle/nn/ops.h"
#include "treadle/schema/extent.h"

namespace treadle {
namespace {

constexpr int kMaxBeam = 1024;
constexpr int kLongFrames = 2048;

// Steps that let a path ignore frames or labels serve imperfect transcripts, not recognition.
bool IsWildcard(const Step& step) {
  return step.frames == kAnyFrames || (step.advance == 1 && !step.emits()) ||
         (step.reads.empty() && step.frames > 0) ||
         std::ranges::any_of(step.reads, [](const Output& read) { return IsSet(read.kind); });
}

// A step that reads nothing is no wildcard if it is the only way on, as in a forced pause.
bool IsFollowed(const Topology& topology, const Step& step) {
  if (!IsWildcard(step)) return true;
  return step.frames > 0 && step.advance == 0 && step.reads.empty() &&
         std::ranges::none_of(topology.steps, [&](const Step& other) {
           return other.from == step.from && !IsWildcard(other);
         });
}

// What a step reads in the next position's row becomes a second move, from a state of its own.
void AddMoves(const Step& step, std::vector<std::vector<Move>>& moves) {
  Move first{step.to, step.frames, step.weight, step.when, step.frames, step.emits()};
  Move second{.to = step.to, .frames = step.frames};
  int labels = 0;
  for (const Output& read : step.reads) {
    const bool label = read.kind == OutputKind::kLabel;
    labels += label ? 1 : 0;
    Require<OptionError>(labels <= 1 && (step.emits() || (!label && read.ahead == 0)),
                         "a search cannot follow step '{}', which depends on a label that it does "
                         "not emit",
                         step.name);
    if (read.kind == OutputKind::kPreviousLabel && read.ahead == 0) first.when |= kNotFirstPosition;
    if (!label) (read.ahead == 0 ? first : second).reads.push_back(read);
  }
  if (!second.reads.empty()) {
    first.to = static_cast<int>(moves.size());
    first.frames = 0;
    moves.push_back({second});
  }
  moves[step.from].push_back(first);
}

std::vector<std::vector<Move>> MovesOf(const Topology& topology) {
  std::vector<std::vector<Move>> moves(topology.states.size());
  for (const Step& step : topology.steps) {
    if (IsFollowed(topology, step) && std::isfinite(step.weight)) AddMoves(step, moves);
  }
  return moves;
}

}  // namespace

SearchSpace::SearchSpace(const SpeechModel& model, nn::Sequences encoded)
    : model_(model),
      topology_(MakeTopology(model.loss)),
      vocabulary_(model.vocabulary()),
      moves_(MovesOf(topology_)),
      tape_(*model.parameters),
      encoded_(std::move(encoded)),
      predictions_(*model.network) {
  for (const Step& step : topology_.steps) {
    for (const Output& read : step.reads) {
      if (read.kind == OutputKind::kUnit) units_.push_back(read.index);
    }
  }
}

bool SearchSpace::IsFinal(int state) const {
  return state < std::ssize(topology_.states) && topology_.states[state].final;
}

bool SearchSpace::Allows(const Move& move, int t, int total, int previous) {
  const Span frames = FramesOf(move.when, move.reach, total);
  const When unmet = previous == kNoLabel ? kNotFirstPosition : kFirstPosition;
  return t >= frames.begin && t < frames.end && (move.when & unmet) == 0;
}

int SearchSpace::Column(const Output& read, int previous) const {
  if (read.kind == OutputKind::kPreviousLabel) return previous;
  if (read.kind == OutputKind::kUnit) return read.index;
  if (read.kind == OutputKind::kDuration) return vocabulary_.tokens + read.index;
  return vocabulary_.blank - (read.kind == OutputKind::kBigBlank ? 1 + read.index : 0);
}

Prediction SearchSpace::Begin(int utterance) const {
  return {frames(utterance) > kLongFrames ? model_.long_context : 0};
}

ScoreTable SearchSpace::Score(std::span<const Query> queries, int ranked) {
  std::vector<int> frames;
  std::vector<int> predicted;
  std::vector<int> previous;
  for (const Query& query : queries) {
    frames.push_back(encoded_.packing.begin(query.utterance) + query.frame);
    predicted.push_back(*query.prediction->row);
    previous.push_back(query.previous);
  }
  const Shape shape = {std::ssize(queries), encoded_.rows.width()};
  const nn::Variable logits =
      model_.network->Join(tape_, nn::Gather(tape_, encoded_.rows, frames, shape),
                           nn::Gather(tape_, predictions_.outputs(), predicted, shape));
  return {tape_, logits, model_.loss, vocabulary_, units_, previous, ranked};
}

std::vector<Hypothesis> Search(const SpeechModel& model, std::span<const Tensor> features,
                               const SearchOptions& options) {
  Require<OptionError>(options.beam >= 0 && options.beam <= kMaxBeam,
                       "beam is {}; expected 0 to {}", options.beam, kMaxBeam);
  Require<OptionError>(options.margin > 0, "margin is {}; expected more than 0", options.margin);
  if (features.empty()) return {};
  nn::Tape tape(*model.parameters);
  SearchSpace space(model, model.network->Encode(tape, ToDevice(tape, PackFeatures(features))));
  if (options.beam == 0 && SuitsGreedySearch(space)) return GreedySearch(space);
  return BeamSearch(space, {std::max(options.beam, 1), options.margin});
}

}  // namespace treadle
