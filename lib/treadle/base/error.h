#pragma once

#include <stdexcept>

#include "treadle/base/export.h"

namespace treadle {

/// Any failure that treadle reports.
class TREADLE_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An allocator, the heap's or a device's, refused a block.
class TREADLE_API OutOfMemory : public Error {
 public:
  using Error::Error;
};

/// A tensor, graph or file that cannot be used. The message names it and what was expected.
class TREADLE_API InvalidArgument : public Error {
 public:
  using Error::Error;
};

/// An option that is unknown, missing, malformed or of no use to the rest of the request.
class TREADLE_API OptionError : public InvalidArgument {
 public:
  using InvalidArgument::InvalidArgument;
};

}  // namespace treadle
