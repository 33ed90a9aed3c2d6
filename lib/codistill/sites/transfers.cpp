#include "codistill/sites/transfers.hpp"

#include <algorithm>
#include <utility>

#include "codistill/core/console.hpp"
#include "codistill/core/heartbeat.hpp"

namespace codistill {

TransferThread::~TransferThread() {
  cancel();
  if (thread_->submit([] {}).wait_for(Seconds(1.5)) != std::future_status::ready)
    std::ignore = thread_.release();
}

std::future<void> TransferThread::submit(std::function<void()> task) {
  return thread_->submit([number = ++submitted_, cancelled = cancelled_, task = std::move(task)] {
    const HeartbeatHandler handler([&] {
      if (number <= *cancelled) throw Error(ExitCode::stopped, "the transfer was cancelled.");
    });
    heartbeat();
    task();
  });
}

void pause_for(double seconds) {
  for (const Stopwatch paused; paused.seconds() < seconds; heartbeat())
    std::this_thread::sleep_for(Seconds(std::min(0.05, seconds - paused.seconds())));
}

void Retrier::run(const std::function<std::string()>& attempt) {
  // The pauses grow with the wait, so a short one ends promptly, and a long one costs few requests.
  for (const Stopwatch waited;; pause_for(std::clamp(waited.seconds() / 8, 0.001, longest_pause_))) {
    const bool is_last = is_overdue_;
    std::string obstacle;
    try {
      obstacle = attempt();
      if (std::exchange(is_store_down_, false)) Console(true).info("The exchange can be reached again.");
    } catch (const Error& error) {
      if (error.code() != ExitCode::storage || dynamic_cast<const LastingFailure*>(&error) != nullptr) throw;
      if (!std::exchange(is_store_down_, true))
        Console(true).warn("the exchange has failed, and is tried again: {}", error.what());
      obstacle = "the exchange, which fails";
    }
    const std::lock_guard lock(mutex_);
    obstacle_ = obstacle;
    if (obstacle.empty()) return;
    if (is_last) throw GaveUp(obstacle);
  }
}

std::string Retrier::obstacle() const {
  const std::lock_guard lock(mutex_);
  return obstacle_;
}

}  // namespace codistill
