#include <cstring>
#include <vector>

#include "codistill/core/backend.hpp"

// On a CPU a kernel has finished when it returns, so there is never anything to wait for.
namespace codistill {

Marker::Marker() = default;
void Marker::set() {}
void Marker::wait() const {}

namespace backend {

bool is_gpu() { return false; }
std::optional<GpuIdentity> choose_gpu(Placement /*placement*/) { return std::nullopt; }
void use_gpu_on_this_thread() {}
void use_stream(void* /*stream*/) {}
std::optional<double> free_gpu_memory() { return std::nullopt; }

std::shared_ptr<void> allocate_pinned(std::size_t bytes) {
  const auto memory = std::make_shared<std::vector<std::byte>>(bytes);
  return {memory, memory->data()};
}

void download(void* pinned, const void* device, std::size_t bytes) {
  if (bytes > 0) std::memcpy(pinned, device, bytes);
}

void upload(void* device, const void* pinned, std::size_t bytes) { download(device, pinned, bytes); }

}  // namespace backend
}  // namespace codistill
