#include "codistill/comm/detail/control.hpp"

#include <pthread.h>

#include <thread>
#include <utility>

#include "codistill/comm/detail/transport.hpp"
#include "codistill/core/backend.hpp"

namespace codistill::detail {
namespace {

constexpr Seconds kPollPeriod{0.01};
constexpr double kSpinSeconds = 20e-6;
constexpr double kYieldSeconds = 0.02;

}  // namespace

Control::Control(std::vector<std::string> hosts, std::optional<Seconds> timeout, bool threaded)
    : hosts_(std::move(hosts)),
      threaded_(threaded),
      activity_(hosts_.size()),
      mailbox_([this] {
        const std::lock_guard lock(thread_mutex_);
        if (thread_) thread_->hurry();
      }),
      watchdog_(mailbox_, activity_, hosts_, timeout),
      aborts_(mailbox_),
      sync_points_(*this),
      newest_pong_(hosts_.size()) {
  const std::lock_guard lock(thread_mutex_);
  if (threaded_) {
    thread_ = std::make_unique<PeriodicTask>(kPollPeriod, [this] {
      // For `top -H`, and for measuring what the thread costs.
      [[maybe_unused]] thread_local const int named = pthread_setname_np(pthread_self(), "control");
      serve();
    });
  } else {
    process_heartbeat().set_listener([this] { serve_if_nobody_else_does(); });
  }
}

Control::~Control() { process_heartbeat().set_listener({}); }

void Control::close() {
  std::unique_lock lock(thread_mutex_);
  auto thread = std::move(thread_);
  lock.unlock();
  thread.reset();
  open_ = false;
  mailbox_.close();
}

void Control::serve() {
  if (has_gpu) backend::use_gpu_on_this_thread();
  if (age_.seconds() < excused_until_) process_heartbeat().beat();
  advance_mpi_transports();
  sync_points_.tick();
  while (const auto message = mailbox_.exchange()) {
    watchdog_.handle(*message);
    aborts_.handle(*message);
    sync_points_.handle(*message);
    if (message->topic == Topic::ping) mailbox_.post(message->sender, {Topic::pong, message->first});
    if (message->topic == Topic::pong) newest_pong_.at(message->sender) = message->first;
  }
  watchdog_.tick();
}

void Control::serve_if_nobody_else_does() {
  if (threaded_ || !open_ || since_served_.seconds() < kPollPeriod.count() / 5) return;
  since_served_.lap();
  serve();
}

bool Control::wait_until(const char* operation, Seconds timeout, const std::function<bool()>& done) {
  const Waiting waiting(activity_, operation);
  const Stopwatch waited;
  if (has_gpu) backend::use_gpu_on_this_thread();
  // A background thread often shares its core with the training, so it never spins.
  const bool eager = activity_.on_main_thread();
  while (!done()) {
    const double seconds = waited.seconds();
    if (seconds >= timeout.count()) return false;
    if (seconds < kSpinSeconds) continue;
    launch_queued_nccl_calls();
    serve_if_nobody_else_does();
    if (seconds < (eager ? kYieldSeconds : 10 * kSpinSeconds)) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(Seconds(std::clamp(seconds / 200, 50e-6, 500e-6)));
    }
  }
  return true;
}

std::vector<int> Control::ping(std::vector<int> silent, Seconds timeout) {
  const Index number = ++pings_sent_;
  std::erase(silent, rank());
  for (const int peer : silent) mailbox_.post(peer, {Topic::ping, number});
  wait_until("health check", timeout, [&] {
    std::erase_if(silent, [&](int peer) { return newest_pong_[peer] >= number; });
    return silent.empty();
  });
  return silent;
}

}  // namespace codistill::detail
