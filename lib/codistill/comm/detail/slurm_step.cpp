#include "codistill/comm/detail/slurm_step.hpp"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <set>
#include <thread>

#include "codistill/core/clock.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"

namespace codistill::detail {
namespace {

/// The process that Slurm started. This one is that, or descends from it.
pid_t task_process() {
  return parse_number<pid_t>(environment("SLURM_TASK_PID").value_or("")).value_or(getpid());
}

bool is_other_task(const std::filesystem::path& process) {
  std::error_code ignored;
  if (!std::filesystem::equivalent(process / "exe", "/proc/self/exe", ignored)) return false;
  std::set<std::string> variables;
  std::ifstream file(process / "environ");
  for (std::string variable; std::getline(file, variable, '\0');) variables.insert(variable);
  const auto shares = [&](const char* name) {
    return variables.contains(std::string(name) + "=" + environment(name).value_or(""));
  };
  return shares("SLURM_JOB_ID") && shares("SLURM_STEP_ID") && !shares("SLURM_PROCID");
}

}  // namespace

// An interactive shell gives each command a process group of its own. So does `timeout`, and a batch job
// inherits the variable from the shell that has submitted it; but that job has no terminal.
bool was_typed_in_step() {
  return environment("SLURM_PTY_PORT") && getpgrp() != getpgid(task_process()) &&
         std::ifstream("/dev/tty").is_open();
}

bool other_tasks_run_it_too(int tasks) {
  const bool is_alone_on_node = parse_number<int>(environment("SLURM_STEP_NUM_NODES").value_or("")) >= tasks;
  if (task_process() == getpid() || is_alone_on_node) return true;
  // Each stays for the whole time, so that the others see it too.
  bool has_seen_one = false;
  for (const Stopwatch watched; watched.seconds() < 1; std::this_thread::sleep_for(Seconds(0.1))) {
    std::error_code ignored;
    has_seen_one = has_seen_one ||
                   std::ranges::any_of(std::filesystem::directory_iterator("/proc", ignored), is_other_task);
  }
  return has_seen_one;
}

}  // namespace codistill::detail
