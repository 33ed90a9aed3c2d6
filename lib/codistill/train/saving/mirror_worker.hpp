#pragma once

#include <atomic>
#include <future>
#include <memory>
#include <mutex>

#include "codistill/checkpoint/mirror_folder.hpp"
#include "codistill/train/context.hpp"

namespace codistill {

/// The thread that talks to the mirror. It calls neither MPI nor HDF5, and does not beat the pulse: that
/// would hide a stuck rank.
class MirrorWorker {
 public:
  /// A thread that hangs on a dead disk cannot be ended, and is then left behind with this object.
  static std::shared_ptr<MirrorWorker> start(const Context& context);

  /// For tasks only, except for its constant and atomic parts.
  MirrorFolder& folder() { return folder_; }

  /// Starts an update, which is repeated until it succeeds or another task comes.
  void offer();
  /// Runs after the transfer that is under way.
  std::future<void> submit(std::function<void()> task);
  /// Makes all tasks so far throw at their next tick.
  void abandon() { abandoned_ = submitted_.load(); }

  /// Where MPI allows no I/O thread, the main thread makes the tasks' HDF5 calls here.
  void attend();

  std::uint64_t ticks() const { return ticks_; }
  /// Why the last update failed, if it did.
  std::optional<Error> trouble() const;

 private:
  explicit MirrorWorker(const Context& context);
  void tick();
  void on_hdf5_thread(const std::function<void()>& work);
  void update_until_done();
  void set_trouble(std::optional<Error> trouble);
  bool is_awaited() const { return submitted_ > running_; }

  WorkerThread* io_;
  MirrorFolder folder_;
  std::atomic<Index> submitted_ = 0, running_ = 0, abandoned_ = -1;
  std::atomic<bool> is_offered_ = false;
  std::atomic<std::uint64_t> ticks_ = 0;
  mutable std::mutex mutex_;
  std::optional<Error> trouble_;
  std::packaged_task<void()> errand_;
  WorkerThread thread_{true};
};

}  // namespace codistill
