// A row's largest values and its log-sum, for the searches.
#include "treadle/cpu/cpu_nn.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "treadle/cpu/nn_rank.cc"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include "treadle/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::HWY_NAMESPACE {
namespace {

// Calls `visit(d, column)` for vectors that cover the ranked columns, in order.
template <class Visitor>
HWY_INLINE void ForEachRanked(const nn::RankOptions& options, const Visitor& visit) {
  ForEachVector<float>(0, options.gap_begin, visit);
  ForEachVector<float>(options.gap_end, options.end, visit);
}

void FindLargest(const nn::RankOptions& options, const float* row, float* values, float* columns) {
  const int last = options.count - 1;
  std::fill_n(values, options.count, static_cast<float>(kLogZero));
  std::fill_n(columns, options.count, -1.0F);
  ForEachRanked(options, [&](auto d, int first) HWY_ATTR {
    if (hn::AllFalse(d, hn::Gt(hn::LoadU(d, row + first), hn::Set(d, values[last])))) return;
    for (int column = first; column < first + LanesOf(d); ++column) {
      if (!(row[column] > values[last])) continue;
      int rank = last;
      for (; rank > 0 && row[column] > values[rank - 1]; --rank) {
        values[rank] = values[rank - 1];
        columns[rank] = columns[rank - 1];
      }
      values[rank] = row[column];
      columns[rank] = static_cast<float>(column);
    }
  });
}

float LogSum(const nn::RankOptions& options, const float* row, float largest) {
  const float shift = ShiftFor(largest);
  const hn::ScalableTag<float> wide;
  auto sums = hn::Zero(wide);
  float rest = 0;
  ForEachRanked(options, [&](auto d, int first) HWY_ATTR {
    const auto terms = ExpOf(d, hn::Sub(hn::LoadU(d, row + first), hn::Set(d, shift)));
    if constexpr (std::is_same_v<decltype(d), hn::ScalableTag<float>>) {
      sums = hn::Add(sums, terms);
    } else {
      rest += hn::GetLane(terms);
    }
  });
  return shift + std::log(rest + hn::GetLane(hn::SumOfLanes(wide, sums)));
}

void RankRows(const RankArgs& args, int64_t first, int64_t end) {
  const int64_t picked = std::ssize(args.picks) / args.x.shape[0];
  for (int64_t r = first; r < end; ++r) {
    const float* row = args.x.as<float>() + r * args.x.shape[1];
    float* out = args.out.as<float>() + r * args.out.shape[1];
    float* values = out + 1 + picked;
    FindLargest(args.options, row, values, values + args.options.count);
    out[0] = LogSum(args.options, row, values[0]);
    for (int64_t i = 0; i < picked; ++i) out[1 + i] = row[args.picks[r * picked + i]];
  }
}

}  // namespace
}  // namespace treadle::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle {

HWY_EXPORT(RankRows);

void CpuNn::Rank(const RankArgs& args) {
  RowSpans(args.x.shape[0], args.x.shape[1]).ForEach([&](int64_t, int64_t first, int64_t end) {
    HWY_DYNAMIC_DISPATCH(RankRows)(args, first, end);
  });
}

}  // namespace treadle
#endif
