// Explicit lattices laid out for LossKernels::SweepLattices().
#pragma once

#include <span>
#include <vector>

#include "treadle/backend/loss_kernels.h"
#include "treadle/backend/tensor.h"
#include "treadle/schema/graph_order.h"

namespace treadle {

/// A host array, on the backend's device. On the CPU it is not copied.
template <class T>
class Uploaded {
 public:
  Uploaded() = default;
  Uploaded(Backend& backend, std::vector<T> host) {
    if (backend.device().type == DeviceType::kCpu) {
      host_ = std::move(host);
    } else {
      device_ = Buffer<T>(backend, std::span<const T>(host));
    }
  }
  const T* get() const { return device_.get() != nullptr ? device_.get() : host_.data(); }

 private:
  std::vector<T> host_;
  Buffer<T> device_;
};

/// Sums of chosen elements of an array: the host's side of LossKernels::SegmentSum().
struct Sums {
  std::vector<int64_t> first = {0};
  std::vector<int64_t> indices;
  std::vector<double> base;     ///< Empty, or one per sum.
  std::vector<int64_t> places;  ///< Likewise.

  /// `out` and `in` are contiguous and on the device.
  void Sum(Backend& backend, const TensorView& out, const TensorView& in) &&;
};

/// Turns the sums around: sum k of the result adds up those of `forward` that read element k.
Sums Transposed(const Sums& forward, int64_t elements);

/// From arcs back to the scores of `frames` frames of records. No arc reads a row's statistics, so
/// their sums are empty, and are dropped to leave them as they are.
Sums ToScores(const Sums& weights, const Cells& cells, int64_t frames);

/// The arcs of a batch are numbered one lattice after another, each in its GraphOrder.
class LatticeBatch {
 public:
  LatticeBatch(Backend& backend, std::span<const Graph> lattices,
               std::span<const GraphOrder> orders);

  int64_t arcs() const { return first_arc_.back(); }
  int64_t first_arc(int64_t b) const { return first_arc_[b]; }

  /// All are float64 on the device: `weights` and `occupancies`, which may be null, per arc, and
  /// `totals` per lattice.
  void Sweep(const double* weights, bool tropical, double* totals, double* occupancies) const;

 private:
  Backend& backend_;
  int32_t states_ = 0;
  std::vector<int64_t> first_arc_ = {0};
  Uploaded<int32_t> device_first_state_;
  Uploaded<int64_t> device_first_arc_;
  Uploaded<int32_t> sources_;
  Uploaded<int32_t> destinations_;
};

}  // namespace treadle
