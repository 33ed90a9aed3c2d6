#include "codistill/comm/detail/watchdog.hpp"

#include <cmath>
#include <set>
#include <utility>

#include "codistill/comm/detail/ending.hpp"
#include "codistill/core/console.hpp"

namespace codistill::detail {
namespace {

constexpr int kMonitor = 0;
constexpr double kPollSeconds = 0.7;
constexpr double kLongestStagger = 1;
constexpr double kHoldBackSeconds = 5;
// A longer gap means that this process itself was suspended, which is not the others' fault.
constexpr double kLongestTick = 0.25;

}  // namespace

Watchdog::Watchdog(Mailbox& mailbox, Activity& activity, std::vector<std::string> hosts,
                   std::optional<Seconds> timeout)
    : mailbox_(mailbox),
      activity_(activity),
      hosts_(std::move(hosts)),
      timeout_(timeout),
      reports_(hosts_.size()) {}

void Watchdog::set_roles(DescribeRank describe) {
  const std::lock_guard lock(mutex_);
  roles_ = std::move(describe);
}

void Watchdog::set_advice(std::string advice) {
  const std::lock_guard lock(mutex_);
  advice_ = std::move(advice);
}

void Watchdog::set_last_words(std::function<void(const Error&)> speak) {
  const std::lock_guard lock(mutex_);
  last_words_ = std::move(speak);
}

Seconds Watchdog::report(const Error& error) {
  if (mailbox_.rank() != kMonitor)
    mailbox_.post(kMonitor, {Topic::failure, static_cast<Index>(error.code()), 0, error.what()});
  const std::lock_guard lock(mutex_);
  if (!failure_) failure_ = error;
  return turn_to_speak();
}

/// Low ranks act first, and their message holds the others back.
double Watchdog::stagger() const {
  return kLongestStagger * std::log2(mailbox_.rank()) / std::log2(mailbox_.size());
}

// Rank 0 may have been stopped until now, and must first learn whether another rank has ended the job.
Seconds Watchdog::turn_to_speak() const {
  return Seconds(mailbox_.rank() == kMonitor ? 0.1 : 3.5 + stagger());
}

void Watchdog::speak_when_due(double seconds_passed) {
  std::unique_lock lock(mutex_);
  if (!failure_ || (failed_for_ += seconds_passed) < turn_to_speak().count()) return;
  const Error error = *failure_;
  lock.unlock();
  announce_and_end(error, false);
}

// The launcher may not reach all ranks, and it wakes a stopped one before it kills it. None of them should
// report the fault again.
void Watchdog::announce_and_end(const Error& error, bool host_is_lost) {
  for (int rank = 0; rank < mailbox_.size(); ++rank) {
    if (rank != mailbox_.rank()) mailbox_.post(rank, {Topic::fault_reported});
  }
  mailbox_.exchange();
  end_job(error, host_is_lost);
}

void Watchdog::end_job(const Error& found, bool host_is_lost) {
  mutex_.lock();  // Never unlocked: a second thread that comes here must not print.
  // Open MPI drops a connection for which it gets no descriptor, which then looks like a fault of the
  // network.
  const std::string_view symptom = found.what();
  const Error error = shortage_.empty() || found.code() != ExitCode::peer
                          ? found
                          : Error(found.code(), "{} It showed as: {}", shortage_,
                                  symptom.substr(0, symptom.find(" A link ")));
  if (last_words_) last_words_(error);
  const std::string& advice = advice_.empty() ? rank_zero_advice_ : advice_;
  Console(true).error(error.what(), advice);
  if (host_is_lost) keep_mpirun_from_hanging();
  abort_job(error.code());
}

Message Watchdog::own_status(Topic topic) const {
  std::string operations;
  for (const char* operation : {activity_.main_thread_wait.load(), activity_.background_wait.load()}) {
    if (operation != nullptr) {
      operations += fmt::format("{}\"{}\"", operations.empty() ? "" : " and ", operation);
    }
  }
  return {topic, static_cast<Index>(process_heartbeat().beats()), activity_.step, operations,
          mailbox_.rank()};
}

void Watchdog::record(const Message& message) {
  Report& report = reports_.at(message.sender);
  const double progressed_at = message.first != report.beats ? now_ : report.progressed_at;
  report = {now_, progressed_at, message.first, message.second, message.text};
}

void Watchdog::handle(const Message& message) {
  if (message.topic == Topic::failure) report({static_cast<ExitCode>(message.first), message.text});
  if (message.topic == Topic::out_of_descriptors) {
    const std::lock_guard lock(mutex_);
    shortage_ = message.text;
  }
  if (message.topic == Topic::fault_reported) {
    mutex_.lock();  // Never unlocked: no thread of this rank may print a second error.
    await_abort(ExitCode::peer);
  }
  if (message.sender == kMonitor) rank_zero_heard_at_ = now_;
  if (message.topic == Topic::status || message.topic == Topic::poll_reply) record(message);
  if (message.topic == Topic::status) acknowledge(message.sender);
  if (message.topic == Topic::status_seen) record_acknowledgement(message);
  if (message.topic == Topic::poll) mailbox_.post(message.sender, own_status(Topic::poll_reply));
  const bool from_poll = message.topic == Topic::poll || message.topic == Topic::poll_reply;
  if (from_poll && message.sender < mailbox_.rank()) {
    polled_at_.reset();
    hold_back_until_ = now_ + kHoldBackSeconds;
  }
}

// The rank that takes over from rank 0 may be an evaluator, which knows of no step or checkpoint by itself.
void Watchdog::acknowledge(int rank) {
  const std::lock_guard lock(mutex_);
  mailbox_.post(rank, {Topic::status_seen, 0, activity_.step, advice_});
}

void Watchdog::record_acknowledgement(const Message& message) {
  reports_[kMonitor].step = message.second;
  const std::lock_guard lock(mutex_);
  rank_zero_advice_ = message.text;
}

void Watchdog::tick() {
  const double passed = since_tick_.lap();
  now_ += std::min(passed, kLongestTick);
  speak_when_due(passed < kLongestTick ? passed : 0);
  if (!timeout_ || mailbox_.size() == 1) return;
  if (mailbox_.rank() != kMonitor) watch_rank_zero();
  if (now_ - reported_at_ < std::min(timeout_->count() / 10, 0.5)) return;
  reported_at_ = now_;
  watch_descriptors();
  if (mailbox_.rank() == kMonitor) return look_for_faults(false);
  mailbox_.post(kMonitor, own_status(Topic::status));
}

void Watchdog::watch_descriptors() {
  const std::lock_guard lock(mutex_);
  if (!shortage_.empty()) return;
  shortage_ = descriptor_shortage(mailbox_.rank());
  if (!shortage_.empty()) mailbox_.post(kMonitor, {Topic::out_of_descriptors, 0, 0, shortage_});
}

// On a slow link a rank's reports lie behind its data, so the data must count for them.
bool Watchdog::has_sent_data(int rank) { return activity_.has_sent_data[rank].exchange(false); }

void Watchdog::watch_rank_zero() {
  if (has_sent_data(kMonitor)) rank_zero_heard_at_ = now_;
  if (now_ - rank_zero_heard_at_ < timeout_->count() + stagger() || now_ < hold_back_until_) {
    polled_at_.reset();
  } else if (!polled_at_) {
    polled_at_ = now_;
    for (int rank = 0; rank < mailbox_.size(); ++rank) {
      if (rank != mailbox_.rank()) mailbox_.post(rank, {Topic::poll});
    }
  } else if (now_ - *polled_at_ >= kPollSeconds) {
    look_for_faults(true);
  }
}

void Watchdog::look_for_faults(bool after_poll) {
  record(own_status(Topic::status));
  std::vector<RankStatus> ranks;
  for (Report& report : reports_) {
    // A rank that takes over has not looked for long, so its marks may be old.
    if (!after_poll && has_sent_data(static_cast<int>(ranks.size())))
      report.heard_at = report.progressed_at = now_;
    RankStatus& status =
        ranks.emplace_back(RankStatus{0, now_ - report.progressed_at, report.operation, report.step});
    const double missed_poll = report.heard_at < polled_at_ ? timeout_->count() : 0;
    status.unheard = after_poll ? missed_poll : now_ - report.heard_at;
  }
  const auto fault = find_fault(ranks, timeout_->count(), [this](int rank) {
    const std::lock_guard lock(mutex_);
    return "node " + hosts_[rank] + (roles_ ? ", " + roles_(rank) : "");
  });
  if (fault) report_fault(*fault, ranks);
}

void Watchdog::report_fault(const std::string& fault, const std::vector<RankStatus>& ranks) {
  std::set<std::string> lost_hosts(hosts_.begin(), hosts_.end());
  for (int rank = 0; rank < mailbox_.size(); ++rank) {
    if (ranks[rank].unheard < timeout_->count() / 2) lost_hosts.erase(hosts_[rank]);
  }
  announce_and_end({ExitCode::peer, fault}, !lost_hosts.empty());
}

}  // namespace codistill::detail
