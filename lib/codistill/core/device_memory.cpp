#include "codistill/core/device_memory.hpp"

#include <limits>
#include <new>

#include "codistill/core/backend.hpp"
#include "codistill/core/device.hpp"

namespace codistill {
namespace detail {

bool device_is_host() { return !backend::is_gpu(); }

std::shared_ptr<void> allocate_zeroed(const char* label, Index count, std::size_t element_bytes) {
  if (count < 0 || static_cast<std::size_t>(count) > std::numeric_limits<Index>::max() / element_bytes) {
    throw std::bad_alloc();
  }
  return backend::allocate(label, count * element_bytes);
}

void copy_bytes(void* to, Memory to_memory, const void* from, Memory from_memory, std::size_t bytes) {
  if (bytes == 0) return;
  if (to_memory == from_memory) return backend::copy_on_device(to, from, bytes);
  // With memory that is not pinned, the copy itself would wait for the kernels, and miss an NCCL error.
  Device::wait();
  to_memory == Memory::host ? backend::download(to, from, bytes) : backend::upload(to, from, bytes);
  Device::wait();
}

void zero_bytes(void* device, std::size_t bytes) {
  if (bytes > 0) backend::zero(device, bytes);
}

}  // namespace detail

void visit_on_host(ConstFloats values, const std::function<void(std::span<const float>)>& visit) {
  if (detail::device_is_host()) return visit({values.data(), static_cast<std::size_t>(values.size())});
  constexpr Index kBlock = 1 << 22;
  for (Index block = 0; block < divide_up(values.size(), kBlock); ++block) {
    visit(to_host(values.subspan(Range{0, values.size()}.block(block, kBlock))));
  }
}

}  // namespace codistill
