#pragma once

#include <atomic>
#include <thread>
#include <vector>

#include "codistill/core/heartbeat.hpp"
#include "codistill/core/index.hpp"

namespace codistill::detail {

/// What this rank is doing, as its watchdog reports it.
struct Activity {
  explicit Activity(std::size_t ranks) : has_sent_data(ranks) {}

  std::atomic<Index> step{-1};
  /// The operation in which the thread waits for other ranks, or null.
  std::atomic<const char*> main_thread_wait{nullptr};
  std::atomic<const char*> background_wait{nullptr};
  /// For each rank: part of a long message has come from it since the watchdog last looked.
  std::vector<std::atomic<bool>> has_sent_data;
  const std::thread::id main_thread = std::this_thread::get_id();

  bool on_main_thread() const { return std::this_thread::get_id() == main_thread; }
};

/// Marks this thread as waiting for other ranks, so that the watchdog does not blame it.
class Waiting {
 public:
  Waiting(Activity& activity, const char* operation)
      : wait_(activity.on_main_thread() ? activity.main_thread_wait : activity.background_wait),
        outer_(wait_.exchange(operation)) {}
  ~Waiting() {
    process_heartbeat().beat();
    wait_ = outer_;
  }
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;

 private:
  std::atomic<const char*>& wait_;
  const char* outer_;
};

}  // namespace codistill::detail
