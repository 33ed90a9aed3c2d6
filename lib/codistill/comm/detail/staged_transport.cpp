#include <mpi.h>
#if __has_include(<mpi-ext.h>)
#include <mpi-ext.h>
#endif

#include <array>
#include <map>
#include <utility>

#include "codistill/comm/detail/transport.hpp"
#include "codistill/core/device.hpp"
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

/// The bytes of an operation's buffer that one rank contributes, and those that it gets.
struct Parts {
  Range input;
  std::array<Range, 2> results;
};

Parts parts_of(const Operation& operation, int rank, int size) {
  const Range all{0, operation.count * operation.element_bytes};
  const Range own = all.share(rank, size);
  switch (operation.pattern) {
    case Pattern::reduce_scatter: return {all, {own}};
    case Pattern::all_gather: return {own, {Range{0, own.first}, Range{own.end(), all.count - own.end()}}};
    case Pattern::broadcast: return rank == operation.peer ? Parts{all, {}} : Parts{{}, {all}};
    case Pattern::send: return {all, {}};
    case Pattern::receive: return {{}, {all}};
    default: return {all, {all}};
  }
}

/// Lets MPI carry GPU memory, by way of pinned copies on the host.
class StagedTransport final : public Transport {
 public:
  StagedTransport(std::unique_ptr<Transport> mpi, int rank, int size)
      : mpi_(std::move(mpi)), rank_(rank), size_(size) {}

  std::string name() const override { return mpi_->name(); }
  int mpi_handle() override { return mpi_->mpi_handle(); }
  void abandon() override { mpi_->abandon(); }

  // It waits for the kernels here, because collectives must start in the order of the calls.
  int start(const Operation& operation, std::shared_ptr<const void> owner) override {
    if (!operation.on_device) return mpi_->start(operation, std::move(owner));
    // Even a CUDA-aware Open MPI reduces on the host, where small collectives are copied too.
    const bool only_messages = is_message(operation) || operation.pattern == Pattern::all_gather;
    if (only_messages && mpi_reads_gpu_memory()) {
      Device::wait();
      return mpi_->start(operation, std::move(owner));
    }
    const DeviceSpan<std::byte> values(static_cast<std::byte*>(operation.data),
                                       operation.count * operation.element_bytes);
    const std::shared_ptr<Copy> copy = take_copy(values.size());
    const Parts parts = parts_of(operation, rank_, size_);
    copy->download(values.subspan(parts.input), parts.input.first);
    Device::wait();
    Operation on_host = operation;
    on_host.data = copy->data();
    const int ticket = mpi_->start(on_host, copy);
    staged_[ticket] = {copy, values, parts.results, std::move(owner)};
    return ticket;
  }

  Progress poll(int ticket) override {
    const Progress progress = mpi_->poll(ticket);
    if (progress != Progress::done || !staged_.contains(ticket)) return progress;
    Staged staged = std::move(staged_.extract(ticket).mapped());
    for (const Range part : staged.results) staged.copy->upload(staged.values.subspan(part), part.first);
    Device::wait();
    spare_.emplace(staged.copy->size(), staged.copy);
    return progress;
  }

 private:
  using Copy = PinnedBuffer<std::byte>;
  struct Staged {
    std::shared_ptr<Copy> copy;
    DeviceSpan<std::byte> values;
    std::array<Range, 2> results;
    std::shared_ptr<const void> owner;
  };

  /// Pinning is slow, and every step needs the same sizes.
  std::shared_ptr<Copy> take_copy(Index bytes) {
    const auto fitting = spare_.lower_bound(bytes);
    return fitting != spare_.end() ? spare_.extract(fitting).mapped() : std::make_shared<Copy>(bytes);
  }

  std::unique_ptr<Transport> mpi_;
  int rank_;
  int size_;
  std::map<int, Staged> staged_;
  std::multimap<Index, std::shared_ptr<Copy>> spare_;
};

}  // namespace

std::unique_ptr<Transport> make_staged_transport(std::unique_ptr<Transport> mpi, int rank, int size) {
  return std::make_unique<StagedTransport>(std::move(mpi), rank, size);
}

}  // namespace codistill::detail
