#include "codistill/core/device_memory.hpp"

#include <limits>
#include <new>
#include <string>

#include "codistill/core/device.hpp"
#include "codistill/core/error.hpp"
#include "codistill/core/kokkos.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"

namespace codistill {
namespace detail {
namespace {

template <class Space, class Byte>
auto unmanaged(Byte* data, std::size_t bytes) {
  return Kokkos::View<Byte*, Space, Kokkos::MemoryTraits<Kokkos::Unmanaged>>(data, bytes);
}

template <class To, class From>
void copy_between(void* to, const void* from, std::size_t bytes) {
  // On the kernels' stream. Without it Kokkos would wait for the whole GPU, a slow link's transfer included.
  Kokkos::deep_copy(ExecutionSpace(), unmanaged<To>(static_cast<char*>(to), bytes),
                    unmanaged<From>(static_cast<const char*>(from), bytes));
  if (!std::is_same_v<To, From>) ExecutionSpace().fence();
}

}  // namespace

bool device_is_host() { return kDeviceIsHost; }
bool is_device_space(std::string_view name) { return name == MemorySpace::name(); }

std::shared_ptr<void> allocate_zeroed(const char* label, Index count, std::size_t element_bytes) {
  if (count < 0 || static_cast<std::size_t>(count) > std::numeric_limits<Index>::max() / element_bytes) {
    throw std::bad_alloc();
  }
  try {
    const auto view =
        std::make_shared<Kokkos::View<char*, MemorySpace>>(std::string(label), count * element_bytes);
    return {view, view->data()};
  } catch (const std::runtime_error&) {  // How Kokkos reports a failed allocation.
    if (!Device::gpu()) throw std::bad_alloc();
    throw bad_input(
        "GPU {} of node {} is out of memory: allocating {} for \"{}\" failed. Use a smaller --hidden or "
        "--batch-size, or --accumulate.",
        Device::gpu()->number, host_name(), format_bytes(static_cast<double>(count * element_bytes)), label);
  }
}

void copy_bytes(void* to, Place to_place, const void* from, Place from_place, std::size_t bytes) {
  if (bytes == 0) return;
  if (to_place == Place::host) return copy_between<Kokkos::HostSpace, MemorySpace>(to, from, bytes);
  if (from_place == Place::host) return copy_between<MemorySpace, Kokkos::HostSpace>(to, from, bytes);
  copy_between<MemorySpace, MemorySpace>(to, from, bytes);
}

void zero_bytes(void* device, std::size_t bytes) {
  if (bytes > 0) {
    Kokkos::deep_copy(ExecutionSpace(), unmanaged<MemorySpace>(static_cast<char*>(device), bytes), 0);
  }
}

}  // namespace detail

void visit_on_host(ConstFloats values, const std::function<void(std::span<const float>)>& visit) {
  ExecutionSpace().fence();
  if (kDeviceIsHost) return visit({values.data(), static_cast<std::size_t>(values.size())});
  constexpr Index kBlock = 1 << 22;
  for (Index block = 0; block < divide_up(values.size(), kBlock); ++block) {
    visit(to_host(values.window(Range{0, values.size()}.block(block, kBlock))));
  }
}

}  // namespace codistill
