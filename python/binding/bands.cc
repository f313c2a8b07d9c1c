// Choosing a band. Each call fills the caller's `begin` and `end`, and returns the band's width.
#include "binding/session.h"
#include "treadle/loss/pruned.h"

namespace treadle::python {
namespace {

// `arrays` are the logit lengths, the target lengths, `begin` and `end`.
template <class Choose>
int FillBand(Session& session, const nb::tuple& arrays, const Choose& choose) {
  const Transcripts lengths{
      {}, session.View("logit_lengths", arrays[0]), session.View("target_lengths", arrays[1])};
  const TensorView begin = session.View("the band's begin", arrays[2]);
  const TensorView end = session.View("the band's end", arrays[3]);
  const nb::gil_scoped_release unlocked;
  const OwnedBand band = choose(lengths, begin.shape[1]);
  session.backend().Copy(begin, band.begin);
  session.backend().Copy(end, band.end);
  return band.width;
}

int FillAlignmentBand(Session& session, const nb::tuple& arrays, nb::handle alignment, int left,
                      int right) {
  const TensorView view = session.View("alignment", alignment);
  return FillBand(session, arrays, [&](const Transcripts& lengths, int64_t frames) {
    return AlignmentBand(session.backend(), view, lengths, frames, left, right);
  });
}

int FillPrunedBand(Session& session, const nb::tuple& arrays, nb::handle occupancies,
                   const Loss& loss, int s_range) {
  const TensorView view = session.View("occupancies", occupancies);
  return FillBand(session, arrays, [&](const Transcripts& lengths, int64_t /*frames*/) {
    return PrunedLoss(loss.options(), s_range).FindBand(session.backend(), view, lengths);
  });
}

int FillK2Band(Session& session, const nb::tuple& arrays, nb::handle blanks, nb::handle labels,
               int s_range, bool one_label_per_frame) {
  const TensorView blank_view = session.View("py_grad", blanks);
  const TensorView label_view = session.View("px_grad", labels);
  return FillBand(session, arrays, [&](const Transcripts& lengths, int64_t /*frames*/) {
    return PruneRanges(session.backend(), label_view, blank_view, lengths,
                       {s_range, one_label_per_frame, /*batch_wide=*/true});
  });
}

}  // namespace

void BindBands(nb::module_& module) {
  module.def("alignment_band", &FillAlignmentBand);
  module.def("pruned_band", &FillPrunedBand);
  module.def("check_pruned_outputs", [](const Loss& loss, int64_t am, int64_t joint) {
    PrunedLoss(loss.options()).CheckOutputs(am, joint);
  });
  module.def("k2_band", &FillK2Band);
  module.def("simple_loss_of",
             [](const Loss& loss) { return PrunedLoss(loss.options()).simple(); });
}

}  // namespace treadle::python
