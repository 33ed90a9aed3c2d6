#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

// What a kind of device provides beside Kokkos. Each file of backends/ is one kind, and CMake picks it.
namespace codistill {

/// A process's rank in its job and on its node.
struct Placement {
  int rank = 0;
  int rank_on_node = 0;
  int ranks_on_node = 1;
};

struct GpuIdentity {
  int number;        ///< Among those that this process can see.
  std::string name;  ///< "NVIDIA H100".
  std::string uuid;  ///< The same for all processes that use this card, whatever they can see.
};

/// A point in the order of the kernels.
class Marker {
 public:
  Marker();
  /// Behind all that has been launched so far.
  void set();
  /// From any thread: returns once the device has passed it, or at once if it was never set. It throws if a
  /// transfer that kernels may be waiting for has failed.
  void wait() const;

 private:
  std::shared_ptr<void> event_;
};

namespace backend {

bool is_gpu();
/// Before Kokkos starts. Nothing on a CPU; throws where a GPU build finds none.
std::optional<GpuIdentity> choose_gpu(Placement placement);
/// CUDA keeps the current device for each thread.
void use_gpu_on_this_thread();
/// Once Kokkos has started: the stream of its kernels.
void use_stream(void* stream);
/// Throws if the device has rejected this thread's last launch, which Kokkos does not notice.
void check_launch(const char* label);
/// Nothing where the device's memory is the host's.
std::optional<double> free_gpu_memory();

/// Device memory, not zeroed. The label names it in an error.
std::shared_ptr<void> allocate(const char* label, std::size_t bytes);
/// These two keep the order of the kernels, without waiting for them.
void zero(void* device, std::size_t bytes);
void copy_on_device(void* to, const void* from, std::size_t bytes);

/// The same for host memory that the device can copy from and to on its own.
std::shared_ptr<void> allocate_pinned(std::size_t bytes);
/// In the order of the kernels, without waiting for them.
void download(void* pinned, const void* device, std::size_t bytes);
/// Starts at once, beside the kernels that are running; those launched from now on wait for it.
void upload(void* device, const void* pinned, std::size_t bytes);

}  // namespace backend
}  // namespace codistill
