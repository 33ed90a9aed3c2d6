#include "codistill/run/interruptions.hpp"

#include <fmt/core.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <ctime>
#include <memory>

#include "codistill/comm/launch.hpp"
#include "codistill/core/console.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"

namespace codistill {
namespace {

struct StopSignal {
  int number;
  SyncReason reason;
  const char* name;
};
constexpr std::array<StopSignal, 5> kStopSignals{{{SIGTERM, got_sigterm, "SIGTERM"},
                                                  {SIGINT, got_sigint, "SIGINT"},
                                                  {SIGUSR1, got_sigusr1, "SIGUSR1"},
                                                  {SIGUSR2, got_sigusr2, "SIGUSR2"},
                                                  {SIGHUP, got_sighup, "SIGHUP"}}};

std::atomic<SyncPoints::Reasons> signals_received{0};  // A handler can reach nothing but a global.

void note_signal(int number) {
  for (const StopSignal& known : kStopSignals) {
    if (known.number == number) signals_received |= known.reason;
  }
}

/// Under `nohup`, the run is meant to outlive its terminal.
bool is_ignored_hangup(int number) { return number == SIGHUP && is_signal_ignored(number); }

std::optional<double> seconds_left_in_slurm() {
  const auto job = parse_number<std::uint64_t>(environment("SLURM_JOB_ID").value_or(""));
  if (!job) return std::nullopt;
  if (const auto end = parse_number<Index>(environment("SLURM_JOB_END_TIME").value_or(""))) {
    return static_cast<double>(*end - std::time(nullptr));
  }
  // Slurm sets that variable only from version 23.02 on.
  const std::string command = fmt::format("timeout 10 squeue -h -j {} -o '%A %L' 2>/dev/null", *job);
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> answer(popen(command.c_str(), "r"), pclose);
  std::array<char, 128> line{};
  while (answer && std::fgets(line.data(), line.size(), answer.get()) != nullptr) {
    const auto fields = split(split(line.data(), '\n').front(), ' ');
    if (fields.size() == 2 && fields[0] == std::to_string(*job)) return parse_duration(fields[1]);
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> cause_to_stop(SyncPoints::Reasons reasons) {
  for (const StopSignal& known : kStopSignals) {
    if ((reasons & known.reason) != 0) return known.name;
  }
  return (reasons & time_limit_near) != 0 ? std::optional("the time limit") : std::nullopt;
}

Interruptions::Interruptions() {
  for (const StopSignal& known : kStopSignals) {
    if (is_ignored_hangup(known.number)) continue;
    struct sigaction action {};
    action.sa_handler = note_signal;
    // A second Ctrl-C is not to be kept waiting.
    action.sa_flags = static_cast<int>(SA_RESTART | (known.number == SIGINT ? SA_RESETHAND : 0));
    sigaction(known.number, &action, nullptr);
  }
  // A file that outgrows `ulimit -f` is then a write error with a message.
  std::signal(SIGXFSZ, SIG_IGN);
}

void Interruptions::leave_signals_to_other_threads() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const StopSignal& known : kStopSignals) {
    if (!is_ignored_hangup(known.number)) sigaddset(&signals, known.number);
  }
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

void Interruptions::set_time_limit(std::optional<double> seconds) {
  if (launched_rank() != 0) return;  // One clock is enough, and Slurm is asked once.
  limit_ = seconds;
  if (limit_) return;
  if (const auto left = seconds_left_in_slurm()) {
    const double margin = std::min(std::clamp(*left / 50, 30.0, 300.0), *left / 4);
    limit_ = since_start_.seconds() + std::max(0.0, *left - margin);
  }
}

SyncPoints::Reasons Interruptions::pending() const {
  constexpr double kExitSeconds = 2;
  // Where there is no other thread, a signal is never delivered.
  sigset_t waiting;
  sigpending(&waiting);
  for (const StopSignal& known : kStopSignals) {
    if (sigismember(&waiting, known.number) == 1) note_signal(known.number);
  }
  // Once mpirun has killed it, the job can say nothing, so this comes before the save.
  if ((signals_received & got_sigterm) != 0 && was_launched_by_mpirun() &&
      !has_spoken_of_mpirun_.exchange(true)) {
    Console(launched_rank() == 0)
        .info(
            "Saving. After Ctrl-C or SIGTERM, mpirun kills its ranks within a second. If no line says that "
            "the run was saved, the steps since the last checkpoint are lost. `kill -USR1` on mpirun waits "
            "for the save.");
  }

  const bool late =
      limit_ && since_start_.seconds() + reserve_ + std::min(kExitSeconds, *limit_ / 5) >= *limit_;
  return signals_received | (late ? time_limit_near : 0U);
}

}  // namespace codistill
