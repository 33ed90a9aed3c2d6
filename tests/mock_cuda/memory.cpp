#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <map>
#include <thread>
#include <utility>

#include "mock.hpp"

namespace mock {
namespace {

using Blocks = std::map<const char*, std::size_t, std::greater<>>;
Blocks device_blocks;
Blocks pinned_blocks;
bool is_protected = true;
struct sigaction earlier_handler;

bool holds(const Blocks& blocks, const void* address, std::size_t bytes = 1) {
  const auto block = blocks.lower_bound(static_cast<const char*>(address));
  return block != blocks.end() && static_cast<const char*>(address) + bytes <= block->first + block->second;
}

void set_protection(bool on) {
  if (std::exchange(is_protected, on) == on) return;
  for (const auto& [start, bytes] : device_blocks) {
    mprotect(const_cast<char*>(start), bytes, on ? PROT_NONE : PROT_READ | PROT_WRITE);
  }
}

void on_segmentation_fault(int number, siginfo_t* fault, void* /*context*/) {
  require(!is_device_memory(fault->si_addr),
          "the host reaches device memory only through kernels and copies");
  sigaction(number, &earlier_handler, nullptr);  // The instruction faults again, and goes there.
}

void watch_for_faults() {
  struct sigaction action {};
  action.sa_sigaction = on_segmentation_fault;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &action, &earlier_handler);
}

/// Fresh memory holds NaNs, since CUDA does not zero it. Of a large block only the start does, since each
/// page that has been touched slows every change of its protection.
cudaError_t allocate(const char* call, Blocks& blocks, void** memory, std::size_t bytes, int protection) {
  const std::lock_guard lock(mutex());
  current_card();
  if (is_told_to_fail(call)) return last_error = cudaErrorMemoryAllocation;
  *memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (*memory == MAP_FAILED) return last_error = cudaErrorMemoryAllocation;
  trace(fmt::format("{} {}", call, bytes));
  std::memset(*memory, 0xFF, bytes < (32 << 20) ? bytes : 1 << 18);
  mprotect(*memory, bytes, protection);
  blocks[static_cast<const char*>(*memory)] = bytes;
  return cudaSuccess;
}

/// As in CUDA, it first waits for every stream.
cudaError_t release(Blocks& blocks, void* memory) {
  for (;; std::this_thread::yield()) {
    const std::lock_guard lock(mutex());
    require(spinning_kernels == 0, "a communicator that has failed is aborted before memory is freed");
    if (!move_streams_on()) continue;
    const std::size_t bytes = blocks.extract(static_cast<const char*>(memory)).mapped();
    if (&blocks == &device_blocks) trace(fmt::format("cudaFree {}", bytes));
    munmap(memory, bytes);
    return cudaSuccess;
  }
}

}  // namespace

bool is_device_memory(const void* address) { return holds(device_blocks, address); }
void unprotect_device_memory() { set_protection(false); }
void protect_device_memory() { set_protection(true); }

}  // namespace mock

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  static std::once_flag watching;
  std::call_once(watching, mock::watch_for_faults);
  return mock::allocate("cudaMalloc", mock::device_blocks, memory, bytes, PROT_NONE);
}

cudaError_t cudaMallocHost(void** memory, size_t bytes) {
  return mock::allocate("cudaMallocHost", mock::pinned_blocks, memory, bytes, PROT_READ | PROT_WRITE);
}

cudaError_t cudaFree(void* memory) { return mock::release(mock::device_blocks, memory); }
cudaError_t cudaFreeHost(void* memory) { return mock::release(mock::pinned_blocks, memory); }

cudaError_t cudaMemsetAsync(void* memory, int value, size_t bytes, cudaStream_t stream) {
  const std::lock_guard lock(mock::mutex());
  mock::require(mock::holds(mock::device_blocks, memory, bytes), "a memset stays in its buffer");
  mock::trace(fmt::format("memset {}", bytes));
  mock::enqueue(stream, [=] {
    mock::unprotect_device_memory();
    return std::memset(memory, value, bytes) != nullptr;
  });
  return cudaSuccess;
}

// The group tests pass Kokkos views as device memory, and those lie on the host here. So the device's side of
// a copy may be any memory.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const std::lock_guard lock(mock::mutex());
  for (const void* side : {static_cast<const void*>(to), from}) {
    mock::require(!mock::is_device_memory(side) || mock::holds(mock::device_blocks, side, bytes),
                  "a copy stays in its buffers");
  }
  const char* direction = "copy";
  if (kind != cudaMemcpyDeviceToDevice) {
    const void* host = kind == cudaMemcpyDeviceToHost ? to : from;
    direction = kind == cudaMemcpyDeviceToHost ? "download" : "upload";
    mock::require(!mock::is_device_memory(host), "a copy's direction fits its memory");
    mock::require(mock::holds(mock::pinned_blocks, host, bytes) || mock::is_idle(stream),
                  "a copy with memory that is not pinned starts on an idle stream, since it would block");
  }
  mock::trace(fmt::format("{} {}", direction, bytes));
  mock::enqueue(stream, [=] {
    mock::unprotect_device_memory();
    return std::memcpy(to, from, bytes) != nullptr;
  });
  return cudaSuccess;
}
