#pragma once

#include <cstddef>

#include "codistill/core/index.hpp"

namespace codistill::detail {

/// What cuBLAS asks for on an H100.
constexpr std::size_t kScratchBytes = 32 << 20;

/// Device memory for what passes between the launches of one function, such as partial sums. Kernels run in
/// order, so all functions share it. Each thread has its own, since the launches of two may alternate.
void* scratch_bytes(std::size_t bytes);

template <class T>
T* scratch(Index count) {
  return static_cast<T*>(scratch_bytes(count * sizeof(T)));
}

}  // namespace codistill::detail
