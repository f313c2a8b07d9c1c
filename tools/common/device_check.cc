#include "tools/common/device_check.h"

#include <algorithm>
#include <cmath>

#include "treadle/api/open.h"
#include "treadle/base/check.h"

namespace treadle::tools {
namespace {

std::string Compare(const std::string& name, const std::vector<double>& found,
                    const std::vector<double>& expected, double tolerance) {
  if (found.size() != expected.size()) {
    return fmt::format("{}: {} values, but {} on the CPU", name, found.size(), expected.size());
  }
  double largest = 0;
  for (const double value : expected) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  for (size_t i = 0; i < found.size(); ++i) {
    if (found[i] == expected[i] || std::abs(found[i] - expected[i]) <= tolerance * largest)
      continue;
    return fmt::format("{}: value {} is {}, but {} on the CPU", name, i, found[i], expected[i]);
  }
  return "";
}

}  // namespace

double Tolerance(DType dtype, bool products) {
  if (dtype == DType::kFloat64) return 1e-6;  // Confidences are floats.
  if (dtype == DType::kFloat32) return 2e-4;
  const double step = dtype == DType::kFloat16 ? 0x1p-10 : 0x1p-7;
  return (products ? 8 : 2) * step;
}

DeviceCheck MakeCheck(std::string name, double tolerance,
                      const std::function<Results(Backend&)>& compute) {
  return {std::move(name), [=](Backend& backend) {
            Results found = compute(backend);
            for (const auto& [result, expected] : compute(*OpenBackend())) {
              std::string difference = Compare(result, found[result], expected, tolerance);
              if (!difference.empty()) return difference;
            }
            return std::string();
          }};
}

std::vector<DeviceCheck> DeviceChecks() {
  std::vector<DeviceCheck> checks;
  AddLossChecks(checks);
  AddNetworkChecks(checks);
  AddOptInChecks(checks);
  return checks;
}

}  // namespace treadle::tools
