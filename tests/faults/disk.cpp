// A disk that misbehaves. The environment says how:
//
//   DISK_LACKS=fallocate|locks   the file system lacks that feature
//   DISK_LOCKS=mandatory         what one descriptor has locked in `.lock`, no other can read, as on SMB
//   DISK_FAULT=ACTION CALL NAME  what happens at a call on a file whose path contains NAME
//   DISK_RANK=R                  only on this rank
//   DISK_GATE=FILE               for `hold` and `slow`, which last while this file exists
//   DISK_LOG=FILE                gets a line "rank thread call path" for each call
//
// The calls are open, reserve, write, sync, read, rename and remove. The actions are `hold`, which creates
// FILE.reached and waits; `slow`; `fail`, with EIO; and `garble`, where a write stores a wrong byte.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdarg>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <thread>

#define REAL(function) reinterpret_cast<decltype(&(function))>(dlsym(RTLD_NEXT, #function))

namespace {

using namespace std::chrono_literals;

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string path_of(int descriptor) {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor), ignored);
}

/// Logs the call and waits where it must. Returns the action that applies to it, if any.
std::string meet(const std::string& call, const std::string& path) {
  const std::string rank = setting("OMPI_COMM_WORLD_RANK").empty() ? "0" : setting("OMPI_COMM_WORLD_RANK");
  if (const std::string log = setting("DISK_LOG"); !log.empty()) {
    std::ofstream(log, std::ios::app)
        << rank + (gettid() == getpid() ? " main " : " background ") + call + " " + path + "\n";
  }
  std::string action;
  std::string faulty_call;
  std::string name;
  std::istringstream(setting("DISK_FAULT")) >> action >> faulty_call >> name;
  const bool on_this_rank = setting("DISK_RANK").empty() || setting("DISK_RANK") == rank;
  if (!on_this_rank || call != faulty_call || path.find(name) == std::string::npos) return "";

  const std::string gate = setting("DISK_GATE");
  if (action == "hold") {
    std::ofstream(gate + ".reached").flush();
    while (std::filesystem::exists(gate)) std::this_thread::sleep_for(2ms);
  }
  if (action == "slow" && std::filesystem::exists(gate)) std::this_thread::sleep_for(300ms);
  return action;
}

int fail_with(int number) {
  errno = number;
  return -1;
}

}  // namespace

extern "C" {

int fallocate(int descriptor, int mode, off_t offset, off_t bytes) {
  if (setting("DISK_LACKS") == "fallocate") return fail_with(EOPNOTSUPP);
  if (meet("reserve", path_of(descriptor)) == "fail") return fail_with(EIO);
  return REAL(fallocate)(descriptor, mode, offset, bytes);
}

int flock(int descriptor, int operation) noexcept {
  return setting("DISK_LACKS") == "locks" ? fail_with(ENOLCK) : REAL(flock)(descriptor, operation);
}

int open(const char* path, int flags, ...) {
  va_list arguments;
  va_start(arguments, flags);
  const auto mode = va_arg(arguments, mode_t);
  va_end(arguments);
  return meet("open", path) == "fail" ? fail_with(EIO) : REAL(open)(path, flags, mode);
}

ssize_t read(int descriptor, void* data, size_t bytes) {
  if (setting("DISK_LOCKS") == "mandatory" && path_of(descriptor).ends_with("/.lock")) {
    if (flock(descriptor, LOCK_SH | LOCK_NB) != 0) return fail_with(EACCES);
    flock(descriptor, LOCK_UN);
  }
  static const auto real = REAL(read);
  return real(descriptor, data, bytes);
}

ssize_t pwrite(int descriptor, const void* data, size_t bytes, off_t offset) {
  const std::string action = meet("write", path_of(descriptor));
  if (action == "fail") return fail_with(EIO);
  if (action != "garble" || bytes == 0) return REAL(pwrite)(descriptor, data, bytes, offset);
  std::string garbled(static_cast<const char*>(data), bytes);
  garbled[bytes / 2] ^= 1;
  return REAL(pwrite)(descriptor, garbled.data(), bytes, offset);
}

ssize_t pread(int descriptor, void* data, size_t bytes, off_t offset) {
  if (meet("read", path_of(descriptor)) == "fail") return fail_with(EIO);
  return REAL(pread)(descriptor, data, bytes, offset);
}

// HDF5 2 calls them by these names.
int open64(const char* path, int flags, ...) __attribute__((alias("open")));
ssize_t pwrite64(int descriptor, const void* data, size_t bytes, off_t offset)
    __attribute__((alias("pwrite")));
ssize_t pread64(int descriptor, void* data, size_t bytes, off_t offset) __attribute__((alias("pread")));

int fsync(int descriptor) {
  return meet("sync", path_of(descriptor)) == "fail" ? fail_with(EIO) : REAL(fsync)(descriptor);
}

int rename(const char* from, const char* to) noexcept {
  return meet("rename", to) == "fail" ? fail_with(EIO) : REAL(rename)(from, to);
}

int remove(const char* path) noexcept {
  return meet("remove", path) == "fail" ? fail_with(EIO) : REAL(remove)(path);
}

}  // extern "C"
