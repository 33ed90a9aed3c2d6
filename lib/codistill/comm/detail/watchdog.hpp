#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "codistill/comm/detail/activity.hpp"
#include "codistill/comm/detail/diagnosis.hpp"
#include "codistill/comm/detail/mailbox.hpp"
#include "codistill/core/clock.hpp"
#include "codistill/core/error.hpp"

namespace codistill::detail {

/// Ends a job that cannot go on, with one message.
///
/// Every rank reports its progress to rank 0, which acknowledges it and looks for faults: two messages for
/// each rank and period. When the acknowledgements stop, the lowest rank that still answers polls all the
/// others and takes over.
class Watchdog {
 public:
  Watchdog(Mailbox& mailbox, Activity& activity, std::vector<std::string> hosts,
           std::optional<Seconds> timeout);

  void set_roles(DescribeRank describe);
  void set_advice(std::string advice);
  void set_last_words(std::function<void(const Error&)> speak);

  /// Asks rank 0 to print the error and end the job, so that a failure on many ranks appears once. If it does
  /// not, the lowest rank with an error does. Returns how long this rank waits for its turn.
  Seconds report(const Error& error);
  [[noreturn]] void end_job(const Error& found, bool host_is_lost = false);

  void handle(const Message& message);
  void tick();

 private:
  struct Report {
    double heard_at = 0;
    double progressed_at = 0;
    Index beats = -1;
    Index step = -1;
    std::string operation;
  };

  Message own_status(Topic topic) const;
  void record(const Message& message);
  void acknowledge(int rank);
  void record_acknowledgement(const Message& message);
  bool has_sent_data(int rank);
  void watch_rank_zero();
  void watch_descriptors();
  double stagger() const;
  Seconds turn_to_speak() const;
  void speak_when_due(double seconds_passed);
  [[noreturn]] void announce_and_end(const Error& error, bool host_is_lost);
  void look_for_faults(bool after_poll);
  [[noreturn]] void report_fault(const std::string& fault, const std::vector<RankStatus>& ranks);

  Mailbox& mailbox_;
  Activity& activity_;
  std::vector<std::string> hosts_;
  std::optional<Seconds> timeout_;

  std::mutex mutex_;  ///< For the six below; all else belongs to the thread that serves the mailbox.
  DescribeRank roles_;
  std::string advice_;
  std::string rank_zero_advice_;
  std::function<void(const Error&)> last_words_;
  std::optional<Error> failure_;  ///< The first that was reported to this rank, or by it.
  std::string shortage_;          ///< Says which rank has run out of file descriptors.

  Stopwatch since_tick_;
  double now_ = 0;
  double failed_for_ = 0;
  double reported_at_ = 0;
  double rank_zero_heard_at_ = 0;
  double hold_back_until_ = 0;
  std::optional<double> polled_at_;
  std::vector<Report> reports_;
};

}  // namespace codistill::detail
