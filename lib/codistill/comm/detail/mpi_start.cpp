#include "codistill/comm/detail/mpi_start.hpp"

#include <cstdlib>
#include <filesystem>

#include "codistill/comm/detail/mpi.hpp"
#include "codistill/comm/launch.hpp"
#include "codistill/core/system.hpp"

namespace codistill::detail {
namespace {

#ifdef OMPI_MAJOR_VERSION
constexpr int kOpenMpiVersion = OMPI_MAJOR_VERSION;
#else
constexpr int kOpenMpiVersion = 0;
#endif

int initialize() {
  int provided = 0;
  check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided), "MPI_Init_thread");
  return provided;
}

/// Processes that run alone share a session folder in $TMPDIR, and one that ends removes it under one that
/// starts. From version 5 on, Open MPI cannot be told to make none. A lone process never uses that folder, so
/// it goes at once, and a kill leaves nothing behind.
int initialize_with_own_session_folder() {
  const std::optional<std::string> given = environment("TMPDIR");
  std::string folder = std::filesystem::path(given.value_or("/tmp")) / "codistill-mpi-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return initialize();
  setenv("TMPDIR", folder.c_str(), 1);
  const int provided = initialize();
  given ? setenv("TMPDIR", given->c_str(), 1) : unsetenv("TMPDIR");
  std::error_code ignored;
  std::filesystem::remove_all(folder, ignored);
  return provided;
}

}  // namespace

int start_mpi() {
  // These two keep a semaphore or a lock file for each open file, which a killed job leaves behind.
  setenv("OMPI_MCA_sharedfp", "^sm,lockedfile", 0);
  // In 6.0.0rc2, a message through a "fast box" of shared memory can stall while two threads communicate.
  if (kOpenMpiVersion >= 6) setenv("OMPI_MCA_btl_sm_fbox_max", "0", 0);
  if (was_launched()) return initialize();
  prepare_to_run_alone();
  return kOpenMpiVersion >= 5 ? initialize_with_own_session_folder() : initialize();
}

}  // namespace codistill::detail
