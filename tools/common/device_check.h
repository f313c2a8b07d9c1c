// Comparing a backend's results with the CPU's.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "treadle/backend/backend.h"

namespace treadle::tools {

struct DeviceCheck {
  std::string name;
  /// Runs on the given backend and on the CPU. Returns what differs, or "" if nothing does.
  std::function<std::string(Backend&)> run;
};

/// Small inputs that between them reach every kernel: each topology, dtype, build, layout and
/// modifier, from logits and through the joint, with gradients, occupancies and alignments; the
/// pruned step; and a training step of a small model.
std::vector<DeviceCheck> DeviceChecks();

/// Its parts, in order. Kernels that are off by default come last, where a crash hides nothing.
void AddLossChecks(std::vector<DeviceCheck>& checks);
void AddNetworkChecks(std::vector<DeviceCheck>& checks);
void AddOptInChecks(std::vector<DeviceCheck>& checks);

/// Arrays by the names that a message gives them.
using Results = std::map<std::string, std::vector<double>>;

/// `tolerance` is a share of each result's largest value.
DeviceCheck MakeCheck(std::string name, double tolerance,
                      const std::function<Results(Backend&)>& compute);

/// For inputs of `dtype`, which may go through matrix `products`.
double Tolerance(DType dtype, bool products);

}  // namespace treadle::tools
