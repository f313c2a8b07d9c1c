// Timed words as Praat's TextGrid and as SubRip subtitles. Not installed: see AlignmentWriter.
#pragma once

#include <span>
#include <string>

#include "treadle/io/segments.h"

namespace treadle {

/// Tiers of any words, the tokens and any skipped frames, over `frames` of `shift` seconds. The
/// first frame is at `offset`.
std::string TextGrid(Segments segments, int frames, double shift, double offset);

/// With `phrases`, a cue runs to the end of a sentence, a pause, or two lines. Otherwise each
/// segment has its own.
std::string Srt(std::span<const Segment> segments, bool phrases, double shift, double offset);

}  // namespace treadle
