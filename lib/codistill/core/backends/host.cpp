#include <cstring>

#include "codistill/core/backend.hpp"
#include "codistill/core/kokkos.hpp"
#include "codistill/core/system.hpp"

// On a CPU a kernel has finished when it returns, so there is never anything to wait for.
namespace codistill {
namespace {

template <class Byte>
auto unmanaged(Byte* data, std::size_t bytes) {
  return Kokkos::View<Byte*, MemorySpace, Kokkos::MemoryTraits<Kokkos::Unmanaged>>(data, bytes);
}

}  // namespace

Marker::Marker() = default;
void Marker::set() {}

void Marker::wait() const {}

namespace backend {

bool is_gpu() { return false; }
std::optional<GpuIdentity> choose_gpu(Placement /*placement*/) { return std::nullopt; }
void use_gpu_on_this_thread() {}
void use_stream(void* /*stream*/) {}
void check_launch(const char* /*label*/) {}
std::optional<double> free_gpu_memory() { return std::nullopt; }

// Kokkos shares these three among a rank's threads.
std::shared_ptr<void> allocate(const char* label, std::size_t bytes) {
  try {
    const auto view = std::make_shared<Kokkos::View<char*, MemorySpace>>(
        Kokkos::view_alloc(Kokkos::WithoutInitializing, std::string(label)), bytes);
    prefer_huge_pages(view->data(), bytes);
    return {view, view->data()};
  } catch (const std::runtime_error&) {  // How Kokkos reports a failed allocation.
    throw std::bad_alloc();
  }
}

void zero(void* device, std::size_t bytes) {
  Kokkos::deep_copy(ExecutionSpace(), unmanaged(static_cast<char*>(device), bytes), 0);
}

void copy_on_device(void* to, const void* from, std::size_t bytes) {
  Kokkos::deep_copy(ExecutionSpace(), unmanaged(static_cast<char*>(to), bytes),
                    unmanaged(static_cast<const char*>(from), bytes));
}

std::shared_ptr<void> allocate_pinned(std::size_t bytes) { return allocate("host memory", bytes); }

void download(void* pinned, const void* device, std::size_t bytes) {
  if (bytes > 0) std::memcpy(pinned, device, bytes);
}

void upload(void* device, const void* pinned, std::size_t bytes) { download(device, pinned, bytes); }

}  // namespace backend
}  // namespace codistill
