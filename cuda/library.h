// NVIDIA's large libraries are opened by the first call that needs them, so that the plug-in loads
// quickly, and without them.
#pragma once

#include <dlfcn.h>

#include <initializer_list>

#include "treadle/base/check.h"

namespace treadle::cuda {

class Library {
 public:
  /// Takes a copy that the process already has, such as PyTorch's, or else the first that opens.
  Library(const char* title, const char* purpose, std::initializer_list<const char*> files)
      : title_(title) {
    for (const int mode : {RTLD_LAZY | RTLD_NOLOAD, RTLD_LAZY}) {
      for (const char* file : files) {
        handle_ = dlopen(file, mode);
        if (handle_ != nullptr) return;
      }
    }
    Fail<Error>("{} cannot be loaded for {}: {}", title, purpose, dlerror());
  }

  void* Find(const char* name) const {
    void* function = dlsym(handle_, name);
    Require<Error>(function != nullptr, "this {} is too old: it has no {}", title_, name);
    return function;
  }

 private:
  const char* title_;
  void* handle_ = nullptr;
};

}  // namespace treadle::cuda

/// The function `name` of the Library that `library()` returns, looked up once.
#define TREADLE_FUNCTION_OF(library, name)                                                      \
  ([] {                                                                                         \
    static const auto kFunction = reinterpret_cast<decltype(&(name))>((library)().Find(#name)); \
    return kFunction;                                                                           \
  }())
