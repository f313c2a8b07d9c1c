#pragma once

#include <cstdlib>
#include <optional>
#include <string>

namespace treadle::tools {

/// Sets one of the GPU's switches, which are environment variables, for a scope.
class ScopedSwitch {
 public:
  ScopedSwitch(const char* name, const std::string& value) : name_(name) {
    if (const char* previous = std::getenv(name)) previous_ = previous;
    setenv(name, value.c_str(), 1);
  }
  ScopedSwitch(const ScopedSwitch&) = delete;
  ScopedSwitch& operator=(const ScopedSwitch&) = delete;
  ~ScopedSwitch() {
    if (previous_) {
      setenv(name_, previous_->c_str(), 1);
    } else {
      unsetenv(name_);
    }
  }

 private:
  const char* name_;
  std::optional<std::string> previous_;
};

}  // namespace treadle::tools
