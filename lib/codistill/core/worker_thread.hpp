#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

namespace codistill {

/// Runs tasks one at a time, in order, on one thread of its own; or, where threads are not allowed, on the
/// spot.
class WorkerThread {
 public:
  explicit WorkerThread(bool in_background);
  /// Finishes the tasks that are queued.
  ~WorkerThread();

  std::future<void> submit(std::function<void()> task);
  void run(std::function<void()> task) { submit(std::move(task)).get(); }

 private:
  void serve();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::packaged_task<void()>> tasks_;
  bool closing_ = false;
  std::thread thread_;
};

inline bool is_ready(const std::future<void>& future) {
  return future.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

}  // namespace codistill
