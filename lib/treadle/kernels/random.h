// Counter-based random numbers: a draw depends on its seed and its coordinates alone, so both
// passes and both devices see the same one, in any order.
#pragma once

#include <cstdint>

#include "treadle/base/export.h"

namespace treadle {

/// A new seed from a seed and a coordinate, by the SplitMix64 finaliser. Chain it for more axes.
TREADLE_HD uint64_t DeriveSeed(uint64_t seed, uint64_t coordinate) {
  uint64_t bits = seed + (coordinate + 1) * 0x9E3779B97F4A7C15ULL;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ULL;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBULL;
  return bits ^ bits >> 31;
}

/// Draw `index` of a row whose seed comes from DeriveSeed(). It uses 32-bit arithmetic alone, which
/// vectorises.
TREADLE_HD uint32_t RandomBits(uint64_t row_seed, uint32_t index) {
  uint32_t bits = static_cast<uint32_t>(row_seed) + index * 0x9E3779B9U;
  bits = (bits ^ bits >> 16) * 0x85EBCA6BU;
  bits = (bits ^ bits >> 13 ^ static_cast<uint32_t>(row_seed >> 32)) * 0xC2B2AE35U;
  return bits ^ bits >> 16;
}

struct Dropout {
  uint32_t threshold = 0;  ///< Draws below it are dropped.
  double scale = 1;        ///< What the others are multiplied by.

  /// `rate` is in [0, 1).
  static Dropout WithRate(double rate) {
    return {static_cast<uint32_t>(rate * 0x1p32), 1 / (1 - rate)};
  }

  TREADLE_HD bool active() const { return threshold != 0; }

  template <class Real>
  TREADLE_HD Real Factor(uint64_t row_seed, uint32_t index) const {
    // A product, because compilers do not vectorise a conversion that is under a condition.
    return static_cast<Real>(scale) * static_cast<Real>(RandomBits(row_seed, index) >= threshold);
  }
};

}  // namespace treadle
