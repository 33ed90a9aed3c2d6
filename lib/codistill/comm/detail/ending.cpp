#include "codistill/comm/detail/ending.hpp"

#include <dlfcn.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <thread>

#include "codistill/comm/detail/mpi.hpp"
#include "codistill/core/clock.hpp"

namespace codistill::detail {
namespace {

// A sound `mpirun` takes two seconds from an abort to its last SIGKILL.
constexpr Seconds kRanksGrace{2.5};
constexpr Seconds kLaunchersGrace{3.5};

[[maybe_unused]] int show_no_help(const char*, const char*, int, ...) { return 0; }

/// Open MPI follows MPI_Abort with a banner that points at the rank that gave the verdict, not at the one
/// at fault. Doing this from the start would also hide its explanations of a failed start-up.
void silence_abort_banner() {
  if (void* quiet = dlsym(RTLD_DEFAULT, "orte_execute_quiet")) *static_cast<bool*>(quiet) = true;
#if OMPI_MAJOR_VERSION == 5
  // It has no such switch, but prints through this pointer.
  if (void* show = dlsym(RTLD_DEFAULT, "opal_show_help")) {
    *static_cast<decltype(&show_no_help)*>(show) = show_no_help;
  }
#endif
}

bool is_mpirun(pid_t process) {
  std::string name;
  std::ifstream(fmt::format("/proc/{}/comm", process)) >> name;
  return name.starts_with("mpirun") || name.starts_with("mpiexec") || name == "orterun" || name == "prterun";
}

}  // namespace

void abort_job(ExitCode code) {
  std::thread(await_abort, code).detach();
  silence_abort_banner();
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
