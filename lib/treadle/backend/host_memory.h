#pragma once

#include <memory>

#include "treadle/backend/backend.h"

namespace treadle {

/// Asks for huge pages behind a large block. First touching it in small pages can cost several
/// times as much as writing it.
void AdviseHugePages(void* data, size_t bytes);

TREADLE_API std::shared_ptr<Allocator> HostAllocator();

/// Backend::Copy() for host memory.
TREADLE_API void CopyOnHost(const TensorView& to, const TensorView& from);

}  // namespace treadle
