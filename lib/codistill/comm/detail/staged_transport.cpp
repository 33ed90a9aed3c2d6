#include <mpi.h>
#if __has_include(<mpi-ext.h>)
#include <mpi-ext.h>
#endif

#include <map>
#include <utility>

#include "codistill/comm/detail/transport.hpp"
#include "codistill/core/pinned_buffer.hpp"

namespace codistill::detail {
namespace {

bool mpi_reads_gpu_memory() {
#if defined(MPIX_CUDA_AWARE_SUPPORT) && MPIX_CUDA_AWARE_SUPPORT
  return MPIX_Query_cuda_support() == 1;
#else
  return false;
#endif
}

/// Lets MPI carry GPU memory, by way of pinned copies on the host.
class StagedTransport final : public Transport {
 public:
  explicit StagedTransport(std::unique_ptr<Transport> mpi) : mpi_(std::move(mpi)) {}

  std::string name() const override { return mpi_->name(); }
  int mpi_handle() const override { return mpi_->mpi_handle(); }
  void abandon() override { mpi_->abandon(); }

  // It waits for the kernels here, because MPI's collectives must start in the order in which they were asked
  // for.
  int start(const Operation& operation, std::shared_ptr<const void> owner) override {
    if (!operation.on_device) return mpi_->start(operation, std::move(owner));
    // Even a CUDA-aware Open MPI reduces on the host, and has no non-blocking collectives for GPU memory.
    const bool only_messages = is_message(operation) || operation.pattern == Pattern::all_gather;
    if (only_messages && mpi_reads_gpu_memory()) {
      wait_for_kernels();
      return mpi_->start(operation, std::move(owner));
    }
    const DeviceSpan<std::byte> values(static_cast<std::byte*>(operation.data),
                                       operation.count * operation.element_bytes);
    const std::shared_ptr<Copy> copy = take_copy(values.size());
    if (operation.pattern != Pattern::receive) copy->download(values);
    wait_for_kernels();
    Operation on_host = operation;
    on_host.data = copy->data();
    const int ticket = mpi_->start(on_host, copy);
    staged_[ticket] = {copy, operation.pattern == Pattern::send ? values.first(0) : values, std::move(owner)};
    return ticket;
  }

  Progress poll(int ticket) override {
    const Progress progress = mpi_->poll(ticket);
    if (progress != Progress::done || !staged_.contains(ticket)) return progress;
    Staged staged = std::move(staged_.extract(ticket).mapped());
    staged.copy->upload(staged.destination);
    wait_for_kernels();
    spare_.emplace(staged.copy->size(), staged.copy);
    return progress;
  }

 private:
  using Copy = PinnedBuffer<std::byte>;
  struct Staged {
    std::shared_ptr<Copy> copy;
    DeviceSpan<std::byte> destination;
    std::shared_ptr<const void> owner;
  };

  /// Pinning is slow, and every step needs the same sizes.
  std::shared_ptr<Copy> take_copy(Index bytes) {
    const auto fitting = spare_.lower_bound(bytes);
    return fitting != spare_.end() ? spare_.extract(fitting).mapped() : std::make_shared<Copy>(bytes);
  }

  void wait_for_kernels() {
    if (!marker_) marker_.emplace();  // Not sooner: a group may be older than the Device.
    marker_->set();
    marker_->wait();
  }

  std::unique_ptr<Transport> mpi_;
  std::map<int, Staged> staged_;
  std::multimap<Index, std::shared_ptr<Copy>> spare_;
  std::optional<Marker> marker_;
};

}  // namespace

std::unique_ptr<Transport> make_staged_transport(std::unique_ptr<Transport> mpi) {
  return std::make_unique<StagedTransport>(std::move(mpi));
}

}  // namespace codistill::detail
