#include "codistill/comm/detail/slurm_step.hpp"

#include <unistd.h>

#include <fstream>

#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"

namespace codistill::detail {
namespace {

/// The process that Slurm started. This one is that, or descends from it.
pid_t task_process() {
  return parse_number<pid_t>(environment("SLURM_TASK_PID").value_or("")).value_or(getpid());
}

}  // namespace

// An interactive shell gives each command a process group of its own. So does `timeout`, and a batch job
// inherits the variable from the shell that has submitted it; but that job has no terminal.
bool was_typed_in_step() {
  return environment("SLURM_PTY_PORT") && getpgrp() != getpgid(task_process()) &&
         std::ifstream("/dev/tty").is_open();
}

bool is_likely_every_task(int tasks) {
  const bool is_alone_on_node = parse_number<int>(environment("SLURM_STEP_NUM_NODES").value_or("")) >= tasks;
  return task_process() == getpid() || is_alone_on_node;
}

}  // namespace codistill::detail
