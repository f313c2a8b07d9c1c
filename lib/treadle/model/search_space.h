// What greedy and beam search share: the moves that a topology allows, and the network's answers.
#pragma once

#include <span>
#include <vector>

#include "treadle/model/predictions.h"
#include "treadle/model/scores.h"
#include "treadle/model/search.h"

namespace treadle {

/// A step as a search takes it: it reads only the row that it leaves.
struct Move {
  int to = 0;
  int frames = 0;
  double weight = 0;
  uint32_t when = kAlways;
  int reach = 0;  ///< The frames that `when` speaks of: those of the whole step.
  bool emits = false;
  std::vector<Output> reads{};  ///< Besides the label that it emits.
};

class SearchSpace {
 public:
  static constexpr int kNoLabel = nn::Predictor::kStart;

  /// Takes what Transducer::Encode() gave.
  SearchSpace(const SpeechModel& model, nn::Sequences encoded);

  int utterances() const { return encoded_.packing.size(); }
  int frames(int utterance) const { return encoded_.packing.length(utterance); }
  int max_symbols() const { return model_.max_symbols; }
  int context() const { return model_.context; }
  bool on_host() const { return tape_.backend().device() == Device{}; }
  const Vocabulary& vocabulary() const { return vocabulary_; }
  int start() const { return topology_.start; }
  bool IsFinal(int state) const;
  /// By the state that they leave.
  const std::vector<std::vector<Move>>& moves() const { return moves_; }

  /// Whether the move may leave frame `t` of `total` after the label `previous`. Conditions on the
  /// labels to come are the caller's to keep.
  static bool Allows(const Move& move, int t, int total, int previous);
  /// Where in a row one of a move's reads is.
  int Column(const Output& read, int previous) const;

  /// An utterance's prediction before it has read anything.
  Prediction Begin(int utterance) const;
  void Predict(std::span<const Predictions::Update> updates) {
    predictions_.Advance(tape_, updates);
  }

  struct Query {
    int utterance;
    int frame;
    const Prediction* prediction;
    int previous;  ///< The last label, or kNoLabel.
  };
  /// Each query's cell, with its `ranked` likeliest labels.
  ScoreTable Score(std::span<const Query> queries, int ranked);

 private:
  const SpeechModel& model_;
  Topology topology_;
  Vocabulary vocabulary_;
  std::vector<std::vector<Move>> moves_;
  std::vector<int> units_;  // The columns that moves read by number.
  nn::Tape tape_;
  nn::Sequences encoded_;
  Predictions predictions_;
};

/// Whether choosing the likeliest token always says which move to take, and leads to an end.
bool SuitsGreedySearch(const SearchSpace& space);
std::vector<Hypothesis> GreedySearch(SearchSpace& space);
std::vector<Hypothesis> BeamSearch(SearchSpace& space, const SearchOptions& options);

}  // namespace treadle
