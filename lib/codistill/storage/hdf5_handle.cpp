#include "codistill/storage/hdf5_handle.hpp"

#include <hdf5.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <mutex>
#include <string_view>

namespace codistill::hdf5 {
namespace {

std::recursive_mutex library_mutex;

/// The description of the deepest call on the library's error stack.
std::string deepest_cause() {
  std::string cause = "HDF5 gave no reason";
  const auto keep_first = [](unsigned position, const H5E_error2_t* error, void* text) -> herr_t {
    if (position == 0 && error->desc != nullptr) *static_cast<std::string*>(text) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_first, &cause);
  H5Eclear2(H5E_DEFAULT);
  constexpr std::string_view kSystemError = "error message = '";
  if (const auto at = cause.find(kSystemError); at != std::string::npos) {
    const auto start = at + kSystemError.size();
    return cause.substr(start, cause.find('\'', start) - start);
  }
  if (cause.starts_with("truncated file")) return "the file is truncated";
  if (cause.starts_with("file signature not found")) return "it is not an HDF5 file";
  if (cause.starts_with("bad object header version") || cause.starts_with("file is already open for write"))
    return fmt::format("it is damaged, or the program that writes it has not closed it ({})", cause);
  if (cause.starts_with("bad version number")) {
    return fmt::format(
        "{}. A newer HDF5 than this {} may have written it: save it again with libver=\"v110\" in h5py, or "
        "run `h5repack --high=2` of that HDF5",
        cause, library_version().substr(5));
  }
  // A write that takes the last free blocks is short, and MPI-IO does not try the rest, which would say why.
  if (cause == "file write failed") return system_message(ENOSPC) + ", or in the quota";
  return cause;
}

}  // namespace

void initialize() {
  H5dont_atexit();
  H5open();
}

std::string library_version() {
  unsigned major = 0;
  unsigned minor = 0;
  unsigned release = 0;
  H5get_libversion(&major, &minor, &release);
  return fmt::format("HDF5 {}.{}.{}", major, minor, release);
}

Lock::Lock() {
  library_mutex.lock();
  // A thread-safe build keeps this setting for each thread.
  thread_local bool is_quiet = false;
  if (!std::exchange(is_quiet, true)) H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
}

Lock::~Lock() { library_mutex.unlock(); }

Handle::~Handle() {
  if (id_ < 0) return;
  const Lock lock;
  H5Idec_ref(id_);
}

void Checker::fail(const char* action) const {
  // MPI-IO hides the system's reason behind a code of its own.
  const int number = errno;
  constexpr std::array kOfTheDisk{ENOSPC, EDQUOT, EFBIG, EIO, EROFS, ESTALE};
  const bool of_the_disk = std::ranges::find(kOfTheDisk, number) != kOfTheDisk.end();
  throw Error(code, "cannot {} {}: {}.", action, source,
              of_the_disk ? system_message(number) : deepest_cause());
}

}  // namespace codistill::hdf5
