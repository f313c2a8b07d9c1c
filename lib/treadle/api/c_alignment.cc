// The C API's best paths.
#include <cstring>

#include "treadle/api/c_call.h"
#include "treadle/base/check.h"
#include "treadle/io/alignment_writer.h"

namespace treadle::c {
namespace {

// One block: the alignments, and then all their arcs.
treadle_alignment* Export(const std::vector<Alignment>& alignments) {
  size_t bytes = alignments.size() * sizeof(treadle_alignment);
  for (const Alignment& path : alignments) bytes += path.arcs.size() * sizeof(treadle_aligned_arc);
  auto* const block = static_cast<treadle_alignment*>(Malloc(bytes));
  auto* arcs = reinterpret_cast<treadle_aligned_arc*>(block + alignments.size());
  for (treadle_alignment* next = block; const Alignment& path : alignments) {
    *next++ = {path.cost, path.loss, std::ssize(path.arcs), arcs};
    for (const AlignedArc& arc : path.arcs) {
      *arcs++ = {arc.step,          arc.frame,     arc.frames,
                 arc.position,      arc.unit,      arc.advances ? 1 : 0,
                 arc.emits ? 1 : 0, arc.confidence};
    }
  }
  return block;
}

Alignment Import(const treadle_alignment& alignment) {
  Alignment path{alignment.cost, alignment.loss, {}};
  for (int64_t index = 0; index < alignment.arc_count; ++index) {
    const treadle_aligned_arc& arc = (&Given("an alignment's arcs", alignment.arcs))[index];
    path.arcs.push_back({arc.step, arc.frame, arc.frames, arc.position, arc.unit, arc.advances != 0,
                         arc.emits != 0, arc.confidence});
  }
  return path;
}

AlignmentWriter WriterFor(const treadle_text_options& given, int64_t count) {
  AlignmentTextOptions options{.words = given.words != 0};
  if (given.format != nullptr) options.format = ParseAlignmentFormat(given.format);
  Require<OptionError>(count <= 1 || !HoldsOneUtterance(options.format),
                       "count is {}, but a TextGrid or SRT file holds one utterance", count);
  if (given.tokens != nullptr) options.tokens = ParseTokens(given.tokens);
  if (given.frame_shift != 0) options.frame_shift = given.frame_shift;
  return AlignmentWriter(std::move(options));
}

}  // namespace
}  // namespace treadle::c

using treadle::c::Call;
using treadle::c::Given;
using treadle::c::Guard;

// NOLINTBEGIN(readability-identifier-naming): these are C's names.

treadle_status treadle_align(const treadle_loss* loss, const treadle_context* context,
                             const treadle_batch* batch, treadle_alignment** alignments) {
  return Guard([&] {
    Given("alignments", alignments) = nullptr;
    const Call call(loss, context, batch);
    *alignments = treadle::c::Export(call.loss.Align(call.backend(), call.model, call.transcripts));
  });
}

treadle_status treadle_format_alignments(const treadle_alignment* alignments,
                                         const char* const* ids, int64_t count,
                                         const treadle_text_options* options, char** text) {
  return Guard([&] {
    Given("text", text) = nullptr;
    const auto writer =
        treadle::c::WriterFor(options != nullptr ? *options : treadle_text_options{}, count);
    std::string lines;
    for (int64_t index = 0; index < count; ++index) {
      const std::string id = ids != nullptr ? &Given("an id", ids[index]) : std::to_string(index);
      lines += writer.Format(id, treadle::c::Import((&Given("alignments", alignments))[index]));
    }
    *text = static_cast<char*>(treadle::c::Malloc(lines.size() + 1));
    std::memcpy(*text, lines.c_str(), lines.size() + 1);
  });
}

// NOLINTEND(readability-identifier-naming)
