// Which rows the gradient may skip.
//
// A row's mass is the sum of its occupancies. Each utterance gets a cutoff such that the rows at
// or below it hold at most a given share of its mass. The cutoff comes from a histogram of counts,
// so it does not depend on the order in which threads arrive.
#pragma once

#include "treadle/kernels/cells.h"
#include "treadle/kernels/team.h"

namespace treadle {

template <class Real, class Team = Alone>
TREADLE_HD Real RowMass(const Cells& cells, Cell cell, Team team = {}) {
  const Real* record = cells.RecordOf<Real>(cell);
  Real mass = 0;
  const int end = cells.ReadersOf(cell) * cells.record_size;
  for (int first = team.rank * cells.record_size; first < end;
       first += team.size * cells.record_size) {
    Real own = 0;  // Apart from `mass`, so that the cells' sums do not wait for each other.
    for (int slot = 0; slot < cells.slots; ++slot) own += record[first + slot];
    mass += own;
  }
  return team.Sum(mass);
}

/// A NaN is kept, so that it shows in the gradient.
template <class Real>
TREADLE_HD bool Keeps(Real mass, float cutoff) {
  return !(mass <= cutoff);
}

/// Whether the row of `cell` is computed. Without cutoffs all are.
template <class Real>
TREADLE_HD bool Selected(const Cells& cells, const float* cutoffs, Cell cell) {
  return cutoffs == nullptr || Keeps(RowMass<Real>(cells, cell), cutoffs[cell.b]);
}

/// Four bins to an octave, from 2^-63 to 2. The first and the last take all beyond them.
inline constexpr int kMassBins = 256;

TREADLE_HD int MassBin(float mass) {
  const int bin = static_cast<int>(BitsAs<uint32_t>(mass) << 1 >> 22) - kMassBins;
  return Smaller(Larger(bin, 0), kMassBins - 1);
}

TREADLE_HD float BinFloor(int bin) {
  return bin == 0 ? 0 : BitsAs<float>(static_cast<uint32_t>(bin + kMassBins) << 21);
}

/// The cutoff for one utterance. Skipped mass is rounded up and the total down.
TREADLE_HD float CutoffFor(const uint32_t* counts, double share) {
  double total = 0;
  for (int bin = 0; bin < kMassBins; ++bin) total += counts[bin] * double{BinFloor(bin)};
  double skipped = 0;
  int bin = 0;
  for (; bin < kMassBins - 1; ++bin) {
    skipped += counts[bin] * double{BinFloor(bin + 1)};
    if (skipped >= share * total) break;
  }
  return bin == 0 ? 0 : BitsAs<float>(BitsAs<uint32_t>(BinFloor(bin)) - 1);
}

}  // namespace treadle
