// Spelling one word in pieces, as Hugging Face's `tokenizers` does. Not installed.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "treadle/io/tokens.h"

namespace treadle {

/// With scores it takes the likeliest pieces, as a unigram model does. Without, it starts from the
/// letters and merges pairs.
class Speller {
 public:
  static constexpr int kNone = -1;

  /// What becomes of a letter that is no piece.
  struct Fallback {
    bool bytes = false;   ///< It is spelled as <0xE4> and so on, if those are pieces.
    int unknown = kNone;  ///< Or else it is this piece. With kNone it is an error.
    bool fuse = true;     ///< A run of unknown pieces is one.
  };

  /// `scores` is empty, or has each piece's log-probability.
  Speller(const TokenTable& pieces, std::vector<double> scores, const Fallback& fallback);

  /// Earlier merges are made first. False unless both parts and their sum are pieces.
  bool AddMerge(const std::string& left, const std::string& right);

  std::vector<int> Spell(std::string_view word) const;

 private:
  int Id(std::string_view piece) const;
  void Append(std::string_view piece, std::vector<int>& labels) const;
  std::vector<std::string_view> Likeliest(std::string_view word) const;
  std::vector<int> Merged(std::vector<int> labels) const;

  Fallback fallback_;
  std::unordered_map<std::string, int> ids_;
  std::unordered_map<int64_t, std::pair<int, int>> merges_;  // Each pair's rank and result.
  int ranks_ = 0;
  std::vector<double> scores_;
  double unknown_score_ = 0;
  size_t longest_ = 0;
};

}  // namespace treadle
