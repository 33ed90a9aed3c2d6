#include "codistill/compute/scratch.hpp"

#include <stdexcept>

#include "codistill/core/backend.hpp"

namespace codistill::detail {

void* scratch_bytes(std::size_t bytes) {
  if (bytes > kScratchBytes) throw std::logic_error("a kernel needs too much scratch memory");
  // Never freed: at exit, CUDA may be gone first.
  thread_local const auto* const memory =
      new std::shared_ptr<void>(backend::allocate("scratch", kScratchBytes));
  return memory->get();
}

}  // namespace codistill::detail
