// A site's first rank talks to the store in the background, so that it goes on training, and hears signals.
#pragma once

#include <atomic>
#include <mutex>

#include "codistill/core/error.hpp"
#include "codistill/core/index.hpp"
#include "codistill/core/threads.hpp"

namespace codistill {

/// Runs tasks in order. A task must own all that it uses: one that hangs in a system call is left behind.
class TransferThread {
 public:
  TransferThread() = default;
  ~TransferThread();

  std::future<void> submit(std::function<void()> task);
  /// Each task so far throws at its next heartbeat.
  void cancel() { *cancelled_ = submitted_; }

 private:
  Index submitted_ = 0;
  std::shared_ptr<std::atomic<Index>> cancelled_ = std::make_shared<std::atomic<Index>>(0);
  std::unique_ptr<WorkerThread> thread_ = std::make_unique<WorkerThread>(true);
};

/// Sleeps, and can be cancelled.
void pause_for(double seconds);

/// Too few sites have come, or the store could not be reached, within --site-timeout.
struct GaveUp : Error {
  explicit GaveUp(const std::string& obstacle) : Error(ExitCode::stopped, obstacle) {}
};

/// A failure of the store that is not to be waited out.
struct LastingFailure : Error {
  explicit LastingFailure(const Error& error) : Error(error) {}
};

/// Repeats an attempt at the store in the background, and tells the foreground what holds it up.
class Retrier {
 public:
  explicit Retrier(double timeout) : longest_pause_(std::min(5.0, timeout / 10)) {}

  /// `attempt` returns what it is still waiting for, or nothing once it is done. A failure of the store is
  /// announced once, and is waited out. Throws GaveUp if an attempt that began overdue is not done.
  void run(const std::function<std::string()>& attempt);

  // From any thread.
  std::string obstacle() const;
  void set_overdue(bool is_overdue) { is_overdue_ = is_overdue; }

 private:
  double longest_pause_;
  std::atomic<bool> is_overdue_ = false;
  bool is_store_down_ = false;
  mutable std::mutex mutex_;
  std::string obstacle_;
};

}  // namespace codistill
