#include "treadle/model/word_matches.h"

#include <algorithm>
#include <cmath>

#include "treadle/base/text.h"
#include "treadle/io/words.h"

namespace treadle {
namespace {

constexpr int kRun = 5;            // Words in a row that must be heard as written, for an anchor.
constexpr int kMaxRoom = 64;       // Words on each side of a long fault that are no anchors.
constexpr double kSameTime = 0.5;  // Seconds.

using Keys = std::span<const Words::Key>;

// For each n, the longest common subsequence's length for all of `a` and the first n of `b`.
template <class Iterator>
std::vector<int> CommonLengths(Iterator a, Iterator a_end, Iterator b, size_t size) {
  std::vector<int> lengths(size + 1);
  for (std::vector<int> next = lengths; a != a_end; ++a, lengths.swap(next)) {
    for (size_t n = 0; n < size; ++n) {
      next[n + 1] = std::max({next[n], lengths[n + 1], lengths[n] + (*a == b[n] ? 1 : 0)});
    }
  }
  return lengths;
}

// A longest common subsequence as pairs of indices, by Hirschberg's method, in linear memory.
void Match(Keys a, Keys b, std::pair<int, int> at, Matches& matches) {  // NOLINT(misc-no-recursion)
  for (; !a.empty() && !b.empty() && a[0] == b[0]; a = a.subspan(1), b = b.subspan(1)) {
    matches.emplace_back(at.first++, at.second++);
  }
  if (a.empty() || b.empty()) return;
  if (a.size() == 1) {
    const auto found = std::ranges::find(b, a[0]);
    if (found != b.end()) matches.emplace_back(at.first, at.second + (found - b.begin()));
    return;
  }
  const int half = static_cast<int>(a.size() / 2);
  const auto front = CommonLengths(a.begin(), a.begin() + half, b.begin(), b.size());
  const auto back = CommonLengths(a.rbegin(), a.rend() - half, b.rbegin(), b.size());
  int cut = 0;
  for (int n = 1; n <= std::ssize(b); ++n) {
    if (front[n] + back[b.size() - n] > front[cut] + back[b.size() - cut]) cut = n;
  }
  Match(a.first(half), b.first(cut), at, matches);
  Match(a.subspan(half), b.subspan(cut), {at.first + half, at.second + cut}, matches);
}

// Where one side has n words more than the other, the best path may stray about n words from what
// was heard. So the matches that near are dropped. `ends` has the sides' sizes.
Matches AwayFromFaults(const Matches& matches, std::pair<int, int> ends) {
  const int size = static_cast<int>(matches.size());
  std::vector<bool> dropped(size);
  for (int at = 0; at <= size; ++at) {
    const auto [i, j] = at > 0 ? matches[at - 1] : std::pair(0, 0);
    const auto [next_i, next_j] = at < size ? matches[at] : ends;
    const int room = std::min(std::abs(next_i - i - (next_j - j)), kMaxRoom);
    for (int m = at - 1; m >= 0 && i - matches[m].first < room; --m) dropped[m] = true;
    for (int m = at; m < size && matches[m].first - next_i < room; ++m) dropped[m] = true;
  }
  Matches kept;
  for (int at = 0; at < size; ++at) {
    if (!dropped[at]) kept.push_back(matches[at]);
  }
  return kept;
}

// A key for each run of words, so that common words do not match by chance.
std::vector<Words::Key> Runs(const Words& words) {
  std::vector<Words::Key> runs(std::max(0, words.size() + 1 - kRun));
  for (size_t first = 0; first < runs.size(); ++first) {
    for (int i = 0; i < kRun; ++i) {
      runs[first].id = runs[first].id * 0x9E3779B97F4A7C15 + words.keys[first + i].id;
    }
  }
  return runs;
}

}  // namespace

bool Words::Key::operator==(const Key& other) const {
  return id == other.id && std::abs(seconds - other.seconds) <= kSameTime;
}

bool Words::Continues(int index) const {
  return index > 0 && index < size() && segments[index].position == segments[index - 1].position;
}

Segment Words::Joined(int first, int end) const {
  if (first == end) return {};
  Segment all = segments[first];
  for (int index = first + 1; index < end; ++index) {
    const Segment& word = segments[index];
    if (!Continues(index)) all.text += (word.spaced ? " " : "") + word.text;
    all.frames = std::max(all.frames, word.frame + word.frames - all.frame);
  }
  return all;
}

WordReader::WordReader(const SpeechModel& model)
    : model_(model), segmenter_(model.tokenizer ? model.tokenizer->tokens() : TokenTable()) {}

Words WordReader::Read(const Alignment& path, std::span<const Letter> written) {
  const Segments cut = segmenter_.Cut(path, written);
  Words words;
  for (const Segment& segment : model_.tokenizer ? cut.words : cut.tokens) {
    const std::string plain = WithoutCaseAndPunctuation(segment.text);
    for (const std::string_view part : Split(plain)) {
      words.segments.push_back(segment);
      words.keys.push_back({ids_.try_emplace(std::string(part), ids_.size()).first->second,
                            segment.frame * model_.frame_shift()});
    }
  }
  return words;
}

Matches MatchWords(const Words& written, const Words& heard) {
  Matches matches;
  Match(written.keys, heard.keys, {}, matches);
  return matches;
}

std::vector<Anchor> FindAnchors(const Words& written, const Words& heard) {
  Matches matches;
  Match(Runs(written), Runs(heard), {}, matches);
  std::vector<Anchor> anchors;
  for (const auto& [i, j] : AwayFromFaults(matches, {written.size() - kRun, heard.size() - kRun})) {
    anchors.push_back(
        {heard.segments[j + kRun / 2].frame, written.segments[i + kRun / 2].position});
  }
  return anchors;
}

}  // namespace treadle
