#include "treadle/cpu/double_gemm.h"

#include <algorithm>
#include <array>

#include "treadle/base/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "treadle/cpu/double_gemm.cc"
#include <hwy/foreach_target.h>

#include "treadle/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::HWY_NAMESPACE {
namespace {

// A tile of the product is summed in registers, from a panel of `b` that stays in the first cache.
constexpr int kTileRows = 4;
constexpr int kTileColumns = 2 * HWY_LANES(double);
constexpr int64_t kPanelRows = 128;

double& At(const TensorView& matrix, int64_t row, int64_t column) {
  return matrix.as<double>()[row * matrix.strides[0] + column * matrix.strides[1]];
}

// Adds to `c` the tile whose first row is `row`.
void AddTile(const TensorView& a, const double* panel, const TensorView& c, int64_t row) {
  const hn::ScalableTag<double> d;
  const double* factors[kTileRows];
  hn::Vec<decltype(d)> sums[kTileRows][2];
  for (int i = 0; i < kTileRows; ++i) {
    factors[i] = &At(a, std::min(row + i, a.shape[0] - 1), 0);
    sums[i][0] = sums[i][1] = hn::Zero(d);
  }
  for (int64_t k = 0; k < a.shape[1]; ++k, panel += kTileColumns) {
    for (int i = 0; i < kTileRows; ++i) {
      const auto factor = hn::Set(d, factors[i][k * a.strides[1]]);
      sums[i][0] = hn::MulAdd(factor, hn::LoadU(d, panel), sums[i][0]);
      sums[i][1] = hn::MulAdd(factor, hn::LoadU(d, panel + LanesOf(d)), sums[i][1]);
    }
  }
  double tile[kTileRows][kTileColumns];
  for (int i = 0; i < kTileRows; ++i) {
    hn::StoreU(sums[i][0], d, tile[i]);
    hn::StoreU(sums[i][1], d, tile[i] + LanesOf(d));
  }
  for (int64_t i = 0; i < std::min<int64_t>(kTileRows, c.shape[0] - row); ++i) {
    for (int64_t j = 0; j < c.shape[1]; ++j) At(c, row + i, j) += tile[i][j];
  }
}

}  // namespace

void AddProductOn(const TensorView& a, const TensorView& b, const TensorView& c) {
  std::array<double, kPanelRows * kTileColumns> panel{};
  for (int64_t k = 0; k < b.shape[0]; k += kPanelRows) {
    const TensorView left = a.Slice(1, k, std::min(k + kPanelRows, b.shape[0]));
    for (int64_t column = 0; column < c.shape[1]; column += kTileColumns) {
      const TensorView out = c.Slice(1, column, std::min(column + kTileColumns, c.shape[1]));
      for (int64_t i = 0; i < left.shape[1]; ++i) {
        for (int64_t j = 0; j < out.shape[1]; ++j)
          panel[i * kTileColumns + j] = At(b, k + i, column + j);
      }
      for (int64_t row = 0; row < c.shape[0]; row += kTileRows)
        AddTile(left, panel.data(), out, row);
    }
  }
}

}  // namespace treadle::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle {

HWY_EXPORT(AddProductOn);

void AddDoubleProduct(const TensorView& a, const TensorView& b, const TensorView& c) {
  ParallelRanges(c.shape[0], 128, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(AddProductOn)(a.Slice(0, begin, end), b, c.Slice(0, begin, end));
  });
}

}  // namespace treadle
#endif
