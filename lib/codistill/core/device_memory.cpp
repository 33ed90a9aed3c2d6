#include "codistill/core/device_memory.hpp"

#include <cstring>
#include <limits>
#include <new>

#include "codistill/core/backend.hpp"
#include "codistill/core/device.hpp"
#include "codistill/core/memory_budget.hpp"
#include "codistill/core/system.hpp"

namespace codistill {
namespace detail {

bool device_is_host() { return !backend::is_gpu(); }

std::shared_ptr<void> allocate_bytes(const char* label, std::size_t bytes, Memory memory) {
  if (memory == Memory::device) return backend::allocate(label, bytes);
  if (Device::gpu()) return backend::allocate_pinned(bytes);
  // Without Kokkos, so that a command which has no Device can use it too.
  constexpr std::align_val_t kAlignment{64};
  std::shared_ptr<void> start(operator new(bytes, kAlignment),
                              [](void* used) { operator delete(used, kAlignment); });
  prefer_huge_pages(start.get(), bytes);
  return start;
}

std::shared_ptr<void> allocate_zeroed(const char* label, Index count, std::size_t element_bytes,
                                      Memory memory, bool is_needed_now) {
  const double bytes = static_cast<double>(count) * static_cast<double>(element_bytes);
  if (count < 0) throw std::bad_alloc();
  if (MemoryBudget* budget = MemoryBudget::current()) {
    if (!is_needed_now) return budget->reserve(label, bytes, memory);
    budget->count(bytes, memory);
  }
  if (bytes >= static_cast<double>(std::numeric_limits<Index>::max())) throw std::bad_alloc();
  std::shared_ptr<void> start = allocate_bytes(label, count * element_bytes, memory);
  zero_bytes(start.get(), count * element_bytes, memory);
  return start;
}

void copy_bytes(void* to, Memory to_memory, const void* from, Memory from_memory, std::size_t bytes) {
  if (bytes == 0) return;
  if (to_memory == from_memory) return backend::copy_on_device(to, from, bytes);
  // With memory that is not pinned, the copy itself would wait for the kernels, and miss an NCCL error.
  Device::wait();
  to_memory == Memory::host ? backend::download(to, from, bytes) : backend::upload(to, from, bytes);
  Device::wait();
}

void zero_bytes(void* start, std::size_t bytes, Memory memory) {
  if (bytes > 0) memory == Memory::host ? void(std::memset(start, 0, bytes)) : backend::zero(start, bytes);
}

}  // namespace detail
}  // namespace codistill
