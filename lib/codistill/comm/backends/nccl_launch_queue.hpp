#pragma once

#include <deque>
#include <memory>
#include <thread>
#include <vector>

#include "codistill/comm/backends/nccl_communicator.hpp"

namespace codistill::detail {

/// One operation under way. Slots are used again, so that a training step creates no events.
struct NcclSlot {
  /// Once it is handed over, later kernels wait for it.
  enum State { idle, queued, launched, handed_over };

  State state = idle;
  Operation operation{};
  std::shared_ptr<const void> owner;
  cuda::Event inputs_ready;
  cuda::Event awaited;  ///< The kernels have come to the point where they wait for it.
  cuda::Event finished;
};

/// NCCL deadlocks unless all ranks launch the operations of all communicators in one order. A call that is
/// still in progress has not launched, so every communicator of the process queues behind it here.
class LaunchQueue {
 public:
  void add(NcclCommunicator& communicator, NcclSlot& slot);
  /// Launches as much as NCCL takes without waiting.
  void advance();
  void remove(const NcclCommunicator& communicator);

  /// Another thread might launch a send before the receive that is to be fused with it has been added.
  bool is_filled_by_this_thread() const { return adder_ == std::this_thread::get_id(); }

 private:
  struct Entry {
    NcclCommunicator* communicator;
    NcclSlot* slot;
  };

  void launch_next();

  std::deque<Entry> waiting_;
  std::thread::id adder_;
  std::size_t in_progress_ = 0;  ///< How many at the front NCCL has been given.
  std::vector<Operation> batch_;
};

}  // namespace codistill::detail
