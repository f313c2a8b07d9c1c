#include "treadle/kernels/plan.h"

#include "treadle/base/check.h"

namespace treadle {
namespace {

std::string DescribeLabel(const Fault& fault) {
  std::string problem = "is a big blank";
  if (fault.value == fault.blank) problem = "is the blank";
  if (fault.value < 0 || fault.value >= fault.limit) {
    problem = fmt::format("is not among the tokens 0 to {}", fault.limit - 1);
  }
  return fmt::format("target {} at position {} {}", fault.value, fault.index, problem);
}

std::string DescribeCause(const Fault& fault) {
  switch (fault.kind) {
    case Fault::kFrames:
      return fmt::format("logit length is {}; expected 1 to {}", fault.value, fault.limit);
    case Fault::kLabels:
      return fmt::format("target length is {}; expected 0 to {}", fault.value, fault.limit);
    case Fault::kPositions:
      return fmt::format(
          "target length is {}, but the model's output has {} positions; it needs {}, one more "
          "position than there are labels",
          fault.value, fault.limit, fault.value + 1);
    case Fault::kPackedRows:
      return fmt::format(
          "its rows end at {}, but the packed logits have {}; they must hold each utterance's own "
          "rows, with no padding",
          fault.value, fault.limit);
    case Fault::kLabel:
      return DescribeLabel(fault);
    case Fault::kBand:
      return fmt::format(
          "the band at frame {} is [{}, {}); it must begin at a position that exists, fit the "
          "band's width, and never move back",
          fault.index, fault.value, fault.limit);
    default:
      return "no fault";
  }
}

Fault FindFault(const PlanArgs& args, int b, int64_t first_row) {
  Fault fault = CheckLengths(args, b, first_row);
  for (int u = 0; fault.kind == Fault::kNone && u < args.target_lengths.At(b); ++u) {
    fault = CheckLabel(args, b, u);
  }
  if (args.band_begin.data == nullptr) return fault;
  for (int t = 0; fault.kind == Fault::kNone && t < args.logit_lengths.At(b); ++t) {
    fault = CheckBand(args, b, t);
  }
  return fault;
}

}  // namespace

std::string Describe(const Fault& fault) {
  return fmt::format("utterance {}: {}", fault.utterance, DescribeCause(fault));
}

void CheckOnHost(const PlanArgs& args) {
  int64_t first_row = 0;
  for (int b = 0; b < args.cells.batch; first_row += PackedRows(args, b++)) {
    const Fault fault = FindFault(args, b, first_row);
    if (fault.kind != Fault::kNone) throw InvalidArgument(Describe(fault));
  }
}

}  // namespace treadle
