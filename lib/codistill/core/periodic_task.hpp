#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "codistill/core/clock.hpp"

namespace codistill {

/// Calls a function on a thread of its own, first after one period and then after each further one, until
/// destroyed.
class PeriodicTask {
 public:
  PeriodicTask(Seconds period, std::function<void()> task);
  ~PeriodicTask();

  /// Makes the next call now.
  void hurry();

 private:
  std::mutex mutex_;
  std::condition_variable woken_;
  bool hurried_ = false;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace codistill
