// What the functions of the C API share: C's arguments in C++'s terms, and errors as statuses.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "treadle/api/c_api.h"
#include "treadle/base/check.h"
#include "treadle/loss/loss.h"

struct treadle_loss {
  treadle::Loss loss;
};

namespace treadle::c {

/// Keeps the message of the exception that is being handled, and returns its status.
treadle_status ReportException() noexcept;

template <class Body>
treadle_status Guard(const Body& body) noexcept {
  try {
    body();
    return TREADLE_OK;
  } catch (...) {
    return ReportException();
  }
}

template <class T>
T& Given(std::string_view name, T* pointer) {
  if (pointer == nullptr) Fail("{} is NULL", name);
  return *pointer;
}

/// For results that treadle_free() takes.
void* Malloc(size_t bytes);

class Context {
 public:
  explicit Context(const treadle_context* context);

  Backend& backend() const { return *backend_; }
  TensorView View(std::string_view name, const treadle_tensor& tensor) const;

 private:
  std::unique_ptr<Backend> backend_;
};

/// The arguments that every pass takes.
struct Call : Context {
  Call(const treadle_loss* handle, const treadle_context* context, const treadle_batch* batch);

  const Loss& loss;
  Model model;
  Transcripts transcripts;
  std::vector<Graph> unit_schemas;
  std::vector<Graph> temporal_schemas;
};

}  // namespace treadle::c
