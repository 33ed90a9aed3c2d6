#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "codistill/comm/sync_points.hpp"
#include "codistill/core/clock.hpp"

namespace codistill {

/// Why a rank requests a sync point.
enum SyncReason : SyncPoints::Reasons {
  checkpoint_time = 1U << 0,
  failure_found = 1U << 1,
  time_limit_near = 1U << 2,
  got_sigterm = 1U << 3,
  got_sigint = 1U << 4,
  got_sigusr1 = 1U << 5,
  got_sigusr2 = 1U << 6,
  got_sighup = 1U << 7,
};

/// "SIGTERM" or "the time limit"; nothing if none of the reasons asks to stop.
std::optional<std::string> cause_to_stop(SyncPoints::Reasons reasons);

/// The signals and the time limit that end a launch early.
class Interruptions {
 public:
  /// Construct it first: from here on the time counts, and these signals no longer kill the process.
  Interruptions();

  /// Without a limit of the user's, it takes Slurm's end time less a margin. Call it before MPI starts: it
  /// may fork.
  void set_time_limit(std::optional<double> seconds);
  std::optional<double> time_limit() const { return limit_; }
  double seconds_left() const { return limit_.value_or(kForever.count()) - since_start_.seconds(); }

  /// For the thread that computes, before it starts others, which inherit it. oneDNN's gemm moves the
  /// stack pointer into a buffer on the heap, so a handler that ran there would overwrite what lies below.
  static void leave_signals_to_other_threads();

  /// The time that stopping would take now.
  void set_reserve(double seconds) { reserve_ = seconds; }

  /// From any thread.
  SyncPoints::Reasons pending() const;

 private:
  Stopwatch since_start_;
  std::optional<double> limit_;
  std::atomic<double> reserve_ = 0;
  mutable std::atomic<bool> has_spoken_of_mpirun_ = false;
};

}  // namespace codistill
