#include "treadle/model/scores.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "treadle/kernels/math.h"

namespace treadle {
namespace {

double LogSum(double total, std::span<const float> logits) {
  for (const double logit : logits) total = LogAdd<double, float>(total, logit);
  return total;
}

double LogSigmoid(double x) { return -LogAdd<double>(0.0, -x); }

}  // namespace

double Scores::operator[](int column) const {
  if (column == vocabulary_->blank) return blank_;
  const float logit = values_[std::ranges::find(columns_, column) - columns_.begin()];
  return logit + (column < vocabulary_->tokens ? token_shift_ : duration_shift_);
}

Scores::Label Scores::Likely(int rank) const {
  const size_t count = ranked_.size() / 2;
  if (static_cast<size_t>(rank) >= count) return {-1, kLogZero};
  return {static_cast<int>(ranked_[count + rank]), ranked_[rank] + token_shift_};
}

int Scores::LikeliestDuration() const {
  const float* first = values_ + vocabulary_->big_blanks + 1;
  return static_cast<int>(std::max_element(first, first + vocabulary_->size - vocabulary_->tokens) -
                          first);
}

ScoreTable::ScoreTable(nn::Tape& tape, const nn::Variable& logits, const LossOptions& loss,
                       const Vocabulary& vocabulary, std::span<const int> units,
                       std::span<const int> tokens, int ranked)
    : loss_(loss), vocabulary_(vocabulary) {
  const int first_blank = vocabulary.blank - vocabulary.big_blanks;
  std::vector<int> common(vocabulary.big_blanks + 1);
  std::iota(common.begin(), common.end(), first_blank);
  for (int column = vocabulary.tokens; column < vocabulary.size; ++column) common.push_back(column);
  common.insert(common.end(), units.begin(), units.end());
  picked_ = std::ssize(common) + 1;
  for (const int token : tokens) {
    columns_.insert(columns_.end(), common.begin(), common.end());
    columns_.push_back(std::max(token, 0));
  }
  const nn::RankOptions labels = {std::min(ranked, vocabulary.tokens), vocabulary.tokens,
                                  first_blank, vocabulary.blank + 1};
  rows_ = nn::Rank(tape, logits, labels, columns_);
  if (rows_.device != Device{}) rows_ = ToHost(tape.backend(), rows_);
}

Scores ScoreTable::operator[](int64_t row) const {
  const std::span<const float> all(rows_.as<float>() + row * rows_.shape[1], rows_.shape[1]);
  Scores scores;
  scores.vocabulary_ = &vocabulary_;
  scores.columns_ = std::span(columns_).subspan(row * picked_, picked_);
  scores.values_ = &all[1];
  scores.ranked_ = all.subspan(1 + picked_);
  const double blank = scores.blank_ = all[1 + vocabulary_.big_blanks];
  if (loss_.log_probs) return scores;
  const double others = LogSum(all[0], all.subspan(1, vocabulary_.big_blanks));
  scores.token_shift_ =
      loss_.hat ? LogSigmoid(-blank) - others : -LogAdd<double, float>(others, blank);
  scores.blank_ = loss_.hat ? LogSigmoid(blank) : blank + scores.token_shift_;
  scores.duration_shift_ = -LogSum(
      kLogZero, all.subspan(2 + vocabulary_.big_blanks, vocabulary_.size - vocabulary_.tokens));
  return scores;
}

}  // namespace treadle
