#include "treadle/io/alignment_writer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "treadle/base/check.h"
#include "treadle/io/subtitles.h"
#include "treadle/io/unicode.h"

namespace treadle {
namespace {

using Shift = std::optional<double>;

std::string_view Status(const Segment& segment) {
  if (segment.skipped == 0) return "emitted";
  return segment.skipped == segment.labels ? "skipped" : "partial";
}

int End(const Segment& segment) { return segment.frame + segment.frames; }

// Each run of skipped frames goes on the line of the first segment that ends after it, and the
// runs that are left on the last line: so there is still one line per label.
std::string Tsv(std::string_view id, const std::vector<Segment>& lines,
                const std::vector<Segment>& runs, const AlignmentTextOptions& options,
                double offset) {
  std::string text;
  auto out = std::back_inserter(text);
  const std::string name = Printable(id);
  auto run = runs.begin();
  for (const Segment& line : lines) {
    std::vector<std::string> skipped;
    int begin = 0;
    for (; run != runs.end() &&
           (run->position < line.position + line.labels || &line == &lines.back());
         ++run) {
      if (skipped.empty() || End(run[-1]) != run->frame) {
        begin = run->frame;
        skipped.emplace_back();
      }
      skipped.back() = fmt::format("{}-{}", begin, End(*run) - 1);
    }
    if (skipped.empty()) skipped.emplace_back("-");
    fmt::format_to(out, "{}\t{}\t{}\t{}\t{}\t{:.4f}\t{}\t{}", name, line.position,
                   options.words ? line.text : std::to_string(line.unit), line.frame, line.frames,
                   line.confidence, Status(line), fmt::join(skipped, ","));
    if (!options.words && !options.tokens.empty()) text += '\t' + Printable(line.text);
    if (const Shift shift = options.frame_shift) {
      fmt::format_to(out, "\t{:.3f}\t{:.3f}", Seconds(line.frame, *shift, offset),
                     Seconds(End(line), *shift, offset));
    }
    text += '\n';
  }
  return text;
}

// CTM's confidence is that the word was said, so what the path skips has none.
std::string Ctm(std::string_view id, const std::vector<Segment>& lines,
                const std::vector<Segment>& runs, double shift, double offset) {
  Require(!id.empty(), "the id is empty, but a CTM line starts with it");
  std::string text;
  const std::string name = Visible(id);
  const auto write = [&](const Segment& segment, std::string_view word, float confidence) {
    fmt::format_to(std::back_inserter(text), "{} 1 {:.3f} {:.3f} {} {:.4f}\n", name,
                   Seconds(segment.frame, shift, offset), segment.frames * shift, word, confidence);
  };
  auto run = runs.begin();
  for (const Segment& line : lines) {
    for (; run != runs.end() && run->frame < line.frame; ++run) write(*run, "<skipped>", 0);
    write(line, Visible(line.text), line.skipped > 0 ? 0 : line.confidence);
  }
  for (; run != runs.end(); ++run) write(*run, "<skipped>", 0);
  return text;
}

std::string JsonNumber(double value) {
  return std::isfinite(value) ? fmt::format("{}", value) : "null";
}

std::string JsonList(const std::vector<Segment>& segments, Shift shift, double offset) {
  std::string text = "[";
  auto out = std::back_inserter(text);
  for (const Segment& segment : segments) {
    fmt::format_to(out, R"({}{{"position":{},)", text.size() > 1 ? "," : "", segment.position);
    if (segment.unit >= 0) fmt::format_to(out, R"("unit":{},)", segment.unit);
    if (segment.labels > 0) {
      fmt::format_to(out, R"("text":{},"status":"{}",)", JsonString(segment.text), Status(segment));
    }
    fmt::format_to(out, R"("frame":{},"frames":{},)", segment.frame, segment.frames);
    if (shift) {
      fmt::format_to(out, R"("start":{},"end":{},)", Seconds(segment.frame, *shift, offset),
                     Seconds(End(segment), *shift, offset));
    }
    fmt::format_to(out, R"("confidence":{}}})",
                   JsonNumber(std::round(segment.confidence * 1e4) / 1e4));
  }
  return text + "]";
}

std::string JsonLine(std::string_view id, const Alignment& alignment, const Segments& segments,
                     const AlignmentTextOptions& options, double offset) {
  const auto list = [&](const std::vector<Segment>& some) {
    return JsonList(some, options.frame_shift, offset);
  };
  const bool aligned = std::isfinite(alignment.cost);
  return fmt::format(
      R"({{"id":{},"aligned":{},"cost":{},"loss":{},"tokens":{},{}"skipped_frames":{}}})"
      "\n",
      JsonString(id), aligned, JsonNumber(alignment.cost),
      aligned ? JsonNumber(alignment.loss) : "null", list(segments.tokens),
      options.tokens.empty() ? "" : fmt::format(R"("words":{},)", list(segments.words)),
      list(segments.skipped_frames));
}

}  // namespace

AlignmentFormat ParseAlignmentFormat(std::string_view name) {
  if (name == "tsv") return AlignmentFormat::kTsv;
  if (name == "jsonl") return AlignmentFormat::kJsonLines;
  if (name == "ctm") return AlignmentFormat::kCtm;
  if (name == "textgrid") return AlignmentFormat::kTextGrid;
  if (name == "srt") return AlignmentFormat::kSrt;
  Fail<OptionError>("format is \"{}\"; expected tsv, jsonl, ctm, textgrid or srt", name);
}

AlignmentWriter::AlignmentWriter(AlignmentTextOptions options)
    : options_(std::move(options)), segmenter_(options_.tokens) {
  CheckFrameShift(options_.frame_shift);
  Require<OptionError>(!options_.words || !options_.tokens.empty(),
                       "words needs tokens, the table of token names");
  Require<OptionError>(
      options_.format < AlignmentFormat::kCtm || options_.frame_shift,
      "CTM, TextGrid and SRT are in seconds, so they need frame_shift, such as 0.04");
}

std::string AlignmentWriter::Format(std::string_view id, const Alignment& alignment,
                                    std::span<const Letter> written, double offset) const {
  const Segments segments = segmenter_.Cut(alignment, written);
  if (options_.format == AlignmentFormat::kJsonLines) {
    return JsonLine(id, alignment, segments, options_, offset);
  }
  if (options_.format == AlignmentFormat::kSrt) {
    const bool named = !options_.tokens.empty();
    return Srt(named ? segments.words : segments.tokens, !options_.words, *options_.frame_shift,
               offset);
  }
  if (options_.format == AlignmentFormat::kTextGrid) {
    if (alignment.arcs.empty()) return "";
    const AlignedArc& last = alignment.arcs.back();
    return TextGrid(segments, last.frame + std::max(1, last.frames), *options_.frame_shift, offset);
  }
  const std::vector<Segment>& lines = options_.words ? segments.words : segments.tokens;
  return options_.format == AlignmentFormat::kTsv
             ? Tsv(id, lines, segments.skipped_frames, options_, offset)
             : Ctm(id, lines, segments.skipped_frames, *options_.frame_shift, offset);
}

}  // namespace treadle
