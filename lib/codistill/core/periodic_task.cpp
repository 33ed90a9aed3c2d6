#include "codistill/core/periodic_task.hpp"

#include <utility>

namespace codistill {

PeriodicTask::PeriodicTask(Seconds period, std::function<void()> task)
    : thread_([this, period, task = std::move(task)] {
        while (true) {
          std::unique_lock lock(mutex_);
          woken_.wait_for(lock, period, [this] { return hurried_ || closing_; });
          if (closing_) return;
          hurried_ = false;
          lock.unlock();
          task();
        }
      }) {}

PeriodicTask::~PeriodicTask() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  woken_.notify_one();
  thread_.join();
}

void PeriodicTask::hurry() {
  const std::lock_guard lock(mutex_);
  hurried_ = true;
  woken_.notify_one();
}

}  // namespace codistill
