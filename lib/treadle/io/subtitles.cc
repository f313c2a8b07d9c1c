#include "treadle/io/subtitles.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "treadle/io/scripts.h"
#include "treadle/io/unicode.h"

namespace treadle {
namespace {

constexpr int kLineColumns = 42;
constexpr double kMaxCueSeconds = 7;
constexpr double kPauseSeconds = 0.8;
constexpr double kReadingSeconds = 1;  // A short cue stays this long, if there is room.

struct Interval {
  double begin;
  double end;
  std::string text;
  bool spaced;
};

// Neither format lets intervals overlap. Segments that start in one frame share their time.
std::vector<Interval> Disjoint(std::span<const Segment> segments, double shift, double offset) {
  std::vector<Interval> intervals;
  for (size_t first = 0, next = 0; first < segments.size(); first = next) {
    const int begin = segments[first].frame;
    int end = begin + 1;
    for (; next < segments.size() && segments[next].frame == begin; ++next) {
      end = std::max(end, begin + segments[next].frames);
    }
    if (next < segments.size()) end = std::min(end, segments[next].frame);
    const auto time = [&](size_t index) {
      const double share = static_cast<double>(index - first) / static_cast<double>(next - first);
      return Seconds(begin + share * (end - begin), shift, offset);
    };
    for (size_t index = first; index < next; ++index) {
      const Segment& segment = segments[index];
      intervals.push_back({time(index), time(index + 1), Printable(segment.text), segment.spaced});
    }
  }
  return intervals;
}

std::string Tier(std::string_view name, const std::vector<Interval>& intervals, double total) {
  std::string text;
  int count = 0;
  double time = 0;
  const auto extend = [&](double end, const std::string& label) {
    if (end <= time) return;
    text += fmt::format(
        "        intervals [{}]:\n            xmin = {}\n            xmax = {}\n"
        "            text = \"{}\"\n",
        ++count, time, end, Replaced(label, "\"", "\"\""));
    time = end;
  };
  for (const Interval& interval : intervals) {
    extend(interval.begin, "");
    extend(interval.end, interval.text);
  }
  extend(total, "");
  return fmt::format(
      "        class = \"IntervalTier\"\n        name = \"{}\"\n        xmin = 0\n"
      "        xmax = {}\n        intervals: size = {}\n{}",
      name, total, count, text);
}

// A word's letters, and the punctuation that follows them.
std::pair<std::u32string, std::u32string> Ending(std::string_view word) {
  std::u32string stem;
  std::u32string marks;
  while (!word.empty()) {
    const char32_t letter = PopLetter(word);
    if (IsSilent(letter) || IsSpace(letter)) {
      marks += letter;
    } else {
      stem += (stem.empty() ? U"" : marks) + letter;
      marks.clear();
    }
  }
  return {stem, marks};
}

// A short word with a capital before its full stop, such as "Mr.", is taken for an abbreviation.
bool EndsSentence(std::string_view word) {
  const auto [stem, marks] = Ending(word);
  if (marks == U".") return stem.size() > 3 || stem[0] < U'A' || stem[0] > U'Z';
  return marks.find_first_of(U".?!…。．？！।॥؟۔։።။។") != std::u32string::npos;
}

// Such as the ? or » that French sets apart from its word.
bool OnlyCloses(std::string_view word) {
  const char32_t first = FirstLetter(word);
  return IsSilent(first) && !IsOpening(first) && !IsOneOf(first, U"-–—\"'") &&
         Ending(word).first.empty();
}

std::vector<Interval> Phrases(const std::vector<Interval>& words) {
  std::vector<Interval> cues;
  for (bool open = false; const Interval& word : words) {
    const std::string next = (word.spaced ? " " : "") + word.text;
    if (!cues.empty() && OnlyCloses(word.text)) {
      cues.back().text += next;
      open = open && !EndsSentence(word.text);
      continue;
    }
    const size_t line = open ? cues.back().text.find('\n') + 1 : 0;
    const bool fits = open && Columns(cues.back().text.substr(line) + next) <= kLineColumns;
    if (open && (fits || line == 0) && word.begin - cues.back().end < kPauseSeconds &&
        word.end - cues.back().begin <= kMaxCueSeconds) {
      cues.back().text += fits ? next : "\n" + word.text;
      cues.back().end = word.end;
    } else {
      if (!cues.empty()) {
        Interval& last = cues.back();
        last.end = std::max(last.end, std::min(last.begin + kReadingSeconds, word.begin));
      }
      cues.push_back(word);
    }
    open = !EndsSentence(word.text);
  }
  return cues;
}

std::string Clock(double seconds) {
  const int64_t time = std::llround(seconds * 1000);
  return fmt::format("{:02}:{:02}:{:02},{:03}", time / 3600000, time / 60000 % 60, time / 1000 % 60,
                     time % 1000);
}

// SubRip has no escapes. A word joiner, which is not seen, keeps players from finding a tag or a
// time.
std::string Inert(const std::string& text) {
  return Replaced(Replaced(Replaced(text, "<", "<\u2060"), "{", "{\u2060"), "-->", "--\u2060>");
}

}  // namespace

std::string TextGrid(Segments segments, int frames, double shift, double offset) {
  std::vector<std::pair<std::string_view, std::vector<Interval>>> tiers;
  const auto add = [&](std::string_view name, std::vector<Segment>& tier) {
    for (Segment& segment : tier) {
      if (segment.skipped == segment.labels) {
        segment.text.insert(0, "<skipped>");
      } else if (segment.skipped > 0) {
        segment.text.insert(0, "<partial>");
      }
    }
    tiers.emplace_back(name, Disjoint(tier, shift, offset));
  };
  if (!segments.words.empty()) add("words", segments.words);
  add("tokens", segments.tokens);
  if (!segments.skipped_frames.empty()) add("skipped", segments.skipped_frames);
  const double total = Seconds(frames, shift, offset);
  std::string text = fmt::format(
      "File type = \"ooTextFile\"\nObject class = \"TextGrid\"\n\nxmin = 0\nxmax = {}\n"
      "tiers? <exists>\nsize = {}\nitem []:\n",
      total, tiers.size());
  for (int index = 0; const auto& [name, intervals] : tiers) {
    text += fmt::format("    item [{}]:\n{}", ++index, Tier(name, intervals, total));
  }
  return text;
}

std::string Srt(std::span<const Segment> segments, bool phrases, double shift, double offset) {
  const std::vector<Interval> intervals = Disjoint(segments, shift, offset);
  std::string text;
  for (int index = 0; const Interval& cue : phrases ? Phrases(intervals) : intervals) {
    text += fmt::format("{}\n{} --> {}\n{}\n\n", ++index, Clock(cue.begin), Clock(cue.end),
                        Inert(cue.text));
  }
  return text;
}

}  // namespace treadle
