#include "codistill/comm/detail/ending.hpp"

#include <mpi.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <thread>

#include "codistill/core/clock.hpp"

namespace codistill::detail {
namespace {

// A healthy `mpirun` takes two seconds from an abort to its last SIGKILL.
constexpr Seconds kRanksGrace{2.5};
constexpr Seconds kLaunchersGrace{3.5};

bool is_mpirun(pid_t process) {
  std::string name;
  std::ifstream(fmt::format("/proc/{}/comm", process)) >> name;
  return name.starts_with("mpirun") || name.starts_with("mpiexec") || name == "orterun" || name == "prterun";
}

}  // namespace

void abort_job(ExitCode code) {
  std::thread(await_abort, code).detach();
  MPI_Abort(MPI_COMM_WORLD, static_cast<int>(code));
  std::_Exit(static_cast<int>(code));
}

void await_abort(ExitCode code) {
  std::this_thread::sleep_for(kRanksGrace);
  std::_Exit(static_cast<int>(code));
}

void keep_mpirun_from_hanging() {
  const pid_t launcher = getppid();
  if (!is_mpirun(launcher)) return;
  const long descriptors = std::min(sysconf(_SC_OPEN_MAX), 1L << 16);
  const pid_t child = fork();
  if (child > 0) setpgid(child, child);  // `mpirun` is about to kill this rank's process group.
  if (child != 0) return;

  // Only system calls from here on: the other threads' locks came along, and they did not.
  for (int descriptor = 0; descriptor < descriptors; ++descriptor) close(descriptor);
  for (const Stopwatch waited; waited.seconds() < kLaunchersGrace.count(); poll(nullptr, 0, 20)) {
    if (kill(launcher, 0) != 0) std::_Exit(0);
  }
  kill(launcher, SIGKILL);  // At this point SIGTERM makes it crash.
  std::_Exit(0);
}

}  // namespace codistill::detail
