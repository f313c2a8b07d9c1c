// Comparing the words of a transcript with those that a model hears. Not installed.
#pragma once

#include <unordered_map>
#include <utility>
#include <vector>

#include "treadle/io/segments.h"
#include "treadle/model/pieces.h"
#include "treadle/model/speech_model.h"

namespace treadle {

/// Words as they are compared. One that is written "ill-disposed" comes twice.
struct Words {
  /// A word that is heard at another time than it is aligned at is another word.
  struct Key {
    uint64_t id = 0;
    double seconds = 0;

    bool operator==(const Key& other) const;
  };

  std::vector<Segment> segments;
  std::vector<Key> keys;

  int size() const { return static_cast<int>(keys.size()); }
  /// Whether it is a later part of what is written as one word.
  bool Continues(int index) const;
  /// The words from `first` to before `end` as one.
  Segment Joined(int first, int end) const;
};

/// Only words from the same reader can be compared. Without a tokenizer each label is a word.
class WordReader {
 public:
  explicit WordReader(const SpeechModel& model);
  Words Read(const Alignment& path, std::span<const Letter> written = {});

 private:
  const SpeechModel& model_;
  Segmenter segmenter_;
  std::unordered_map<std::string, uint64_t> ids_;
};

using Matches = std::vector<std::pair<int, int>>;

/// A longest common subsequence, as pairs of indices.
Matches MatchWords(const Words& written, const Words& heard);

/// The words in the middle of several that are heard as written. `written` needs no times.
std::vector<Anchor> FindAnchors(const Words& written, const Words& heard);

}  // namespace treadle
