#include "treadle/io/speller.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <queue>

#include "treadle/base/check.h"
#include "treadle/io/unicode.h"

namespace treadle {
namespace {

using Labels = std::vector<int>;

int64_t Pair(int left, int right) { return left * kMaxTokens + right; }

}  // namespace

Speller::Speller(const TokenTable& pieces, std::vector<double> scores, const Fallback& fallback)
    : fallback_(fallback), scores_(std::move(scores)) {
  for (int id = 0; const std::string& piece : pieces) {
    ids_[piece] = id++;
    longest_ = std::max(longest_, piece.size());
  }
  if (!scores_.empty()) unknown_score_ = std::ranges::min(scores_) - 10;
}

bool Speller::AddMerge(const std::string& left, const std::string& right) {
  const int first = Id(left);
  const int second = Id(right);
  const int merged = Id(left + right);
  if (std::min({first, second, merged}) == kNone) return false;
  merges_[Pair(first, second)] = {ranks_++, merged};
  return true;
}

Labels Speller::Spell(std::string_view word) const {
  Labels labels;
  if (scores_.empty()) {
    while (!word.empty()) Append(PopLetterBytes(word), labels);
    return Merged(std::move(labels));
  }
  for (const std::string_view piece : Likeliest(word)) Append(piece, labels);
  return labels;
}

int Speller::Id(std::string_view piece) const {
  const auto found = ids_.find(std::string(piece));
  return found == ids_.end() ? kNone : found->second;
}

void Speller::Append(std::string_view piece, Labels& labels) const {
  if (const int id = Id(piece); id != kNone) return labels.push_back(id);
  if (fallback_.bytes) {
    Labels bytes;
    for (const unsigned char byte : piece) bytes.push_back(Id(fmt::format("<0x{:02X}>", byte)));
    if (std::ranges::min(bytes) != kNone) {
      labels.insert(labels.end(), bytes.begin(), bytes.end());
      return;
    }
  }
  if (fallback_.unknown == kNone) Fail("the model has no character '{}'", Printable(piece));
  if (!fallback_.fuse || labels.empty() || labels.back() != fallback_.unknown) {
    labels.push_back(fallback_.unknown);
  }
}

std::vector<std::string_view> Speller::Likeliest(std::string_view word) const {
  std::vector<std::pair<double, size_t>> best(word.size() + 1, {-HUGE_VAL, 0});
  best[0].first = 0;
  for (std::string_view rest = word; !rest.empty();) {
    const size_t begin = word.size() - rest.size();
    const size_t letter = PopLetterBytes(rest).size();
    for (size_t size = letter; size <= std::min(longest_ + letter, word.size() - begin); ++size) {
      const int id = Id(word.substr(begin, size));
      if (id == kNone && size > letter) continue;
      const double score = best[begin].first + (id == kNone ? unknown_score_ : scores_[id]);
      if (score > best[begin + size].first) best[begin + size] = {score, begin};
    }
  }
  std::vector<std::string_view> pieces;
  for (size_t end = word.size(); end > 0; end = best[end].second) {
    pieces.push_back(word.substr(best[end].second, end - best[end].second));
  }
  return {pieces.rbegin(), pieces.rend()};
}

// The pair of lowest rank merges first, and of equal ones the leftmost.
Labels Speller::Merged(Labels labels) const {
  const int size = static_cast<int>(labels.size());
  std::vector<std::array<int, 2>> neighbours(size);
  std::priority_queue<std::array<int, 3>, std::vector<std::array<int, 3>>, std::greater<>> queue;
  const auto merge_at = [&](int at) -> std::optional<std::array<int, 3>> {
    if (at < 0 || labels[at] == kNone || neighbours[at][1] == size) return std::nullopt;
    const auto found = merges_.find(Pair(labels[at], labels[neighbours[at][1]]));
    if (found == merges_.end()) return std::nullopt;
    return std::array{found->second.first, at, found->second.second};
  };
  const auto offer = [&](int at) {
    if (const auto merge = merge_at(at)) queue.push(*merge);
  };
  for (int at = 0; at < size; ++at) neighbours[at] = {at - 1, at + 1};
  for (int at = 0; at < size; ++at) offer(at);
  while (!queue.empty()) {
    const auto [rank, at, id] = queue.top();
    const bool current = merge_at(at) == queue.top();
    queue.pop();
    if (!current) continue;
    int& next = neighbours[at][1];
    labels[at] = id;
    labels[next] = kNone;
    next = neighbours[next][1];
    if (next < size) neighbours[next][0] = at;
    offer(neighbours[at][0]);
    offer(at);
  }
  std::erase(labels, kNone);
  return labels;
}

}  // namespace treadle
