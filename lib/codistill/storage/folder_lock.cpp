#include "codistill/storage/folder_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <thread>
#include <utility>

#include "codistill/core/error.hpp"
#include "codistill/core/heartbeat.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"
#include "codistill/storage/run_files.hpp"

namespace codistill {
namespace {

constexpr Seconds kBeatPeriod{0.5};
constexpr double kWatchSeconds = 3;
/// A lock is some evidence of life, and a busy file server may delay the holder's writes.
constexpr double kLockedWatchSeconds = 10;

std::string lock_path(const std::string& folder) { return folder + "/" + kLockName; }

/// The file holds "host process token heartbeats".
struct Claim {
  std::string host;
  int process;
};

std::optional<Claim> parse_claim(const std::string& text) {
  const auto words = split(text, ' ');
  const auto process = words.size() == 4 ? parse_number<int>(words[1]) : std::nullopt;
  return process && *process > 0 ? std::optional(Claim{words[0], *process}) : std::nullopt;
}

/// Where locks are mandatory, a newcomer's keeps others from reading for a moment.
std::string read_claim(const std::string& folder) {
  for (const Stopwatch waited;; std::this_thread::sleep_for(kBeatPeriod / 25)) {
    try {
      return read_file(lock_path(folder)).value_or("");
    } catch (const Error&) {
      if (waited.seconds() > 2 * kBeatPeriod.count()) throw;
    }
  }
}

Error folder_in_use(const std::string& folder) {
  const auto claim = parse_claim(read_claim(folder));
  return bad_input("{} is in use by another job{}. Wait for that job to end, or choose another --out{}.",
                   folder, claim ? fmt::format(" (process {} on node {})", claim->process, claim->host) : "",
                   environment("SLURM_ARRAY_TASK_ID") ? ": each task of a job array needs its own" : "");
}

}  // namespace

FolderLock::FolderLock(std::string folder)
    : folder_(std::move(folder)), path_(lock_path(folder_)), token_(unique_token()) {
  open_and_lock();
  const std::string claim = read_claim(folder_);
  if (holder_lives(claim)) throw folder_in_use(folder_);
  const bool was_refused = lock_ == Lock::refused;
  if (!claim.empty() || was_refused) {
    // The old file keeps its lock, and takes the writes of a holder that wakes.
    const std::string old = temporary_name_for(path_);
    std::rename(path_.c_str(), old.c_str());
    unlink(old.c_str());
    open_and_lock();
    if (lock_ == Lock::refused) throw folder_in_use(folder_);
  }
  if (!write_claim()) {
    const std::string cause = system_message(errno);
    unlink(path_.c_str());
    throw storage_error("cannot write {}: {}.", path_, cause);
  }
  unlock_if_mandatory();  // Reading an empty file may not have shown it.
  if (was_refused || lock_ != Lock::held) {
    // Of two jobs that came at the same moment, the one that wrote last stays.
    std::this_thread::sleep_for(kBeatPeriod / 2);
    if (!shows(folder_, token_)) throw folder_in_use(folder_);
  }
  heartbeat_ = std::make_unique<PeriodicTask>(kBeatPeriod, [this] { write_claim(); });
}

FolderLock::~FolderLock() {
  heartbeat_.reset();
  if (!failure_of([&] { require_held(); })) unlink(path_.c_str());
}

void FolderLock::require_shown(const std::string& folder, const std::string& token) {
  if (shows(folder, token)) return;
  throw storage_error(
      "{} was removed, moved or taken over by another job, so this job writes nothing more there. To "
      "continue its run, pass the folder that holds its checkpoints as --out.",
      folder);
}

void FolderLock::open_and_lock() {
  struct stat opened {};
  struct stat named {};
  // The last holder removes the file as it leaves, and a lock on a removed file keeps nobody out.
  do {
    const int file = file_.emplace(path_, O_RDWR | O_CREAT).descriptor();
    const bool is_locked = flock(file, LOCK_EX | LOCK_NB) == 0;
    lock_ = is_locked ? Lock::held : errno == EWOULDBLOCK ? Lock::refused : Lock::unsupported;
    fstat(file, &opened);
  } while (stat(path_.c_str(), &named) != 0 || named.st_ino != opened.st_ino);
  unlock_if_mandatory();
}

// On SMB, nobody could read the claim of a locked file. The rewriting then has to do alone.
void FolderLock::unlock_if_mandatory() {
  if (lock_ != Lock::held || !failure_of([&] { read_file(path_); })) return;
  flock(file_->descriptor(), LOCK_UN);
  lock_ = Lock::unsupported;
}

bool FolderLock::holder_lives(const std::string& claim) const {
  const auto holder = parse_claim(claim);
  if (!holder && lock_ != Lock::refused) return false;
  if (holder && holder->host == host_name()) {
    const bool has_process = kill(holder->process, 0) == 0 || errno != ESRCH;
    // Even if it is suspended. A container that starts again may give us the dead holder's number.
    if (lock_ == Lock::refused && has_process && holder->process != getpid()) return true;
    if (lock_ == Lock::held || (lock_ == Lock::unsupported && !has_process)) return false;
  }
  const double seconds = lock_ == Lock::refused ? kLockedWatchSeconds : kWatchSeconds;
  for (const Stopwatch watched; watched.seconds() < seconds; heartbeat()) {
    std::this_thread::sleep_for(kBeatPeriod / 5);
    if (read_claim(folder_) != claim) return true;
  }
  return false;
}

bool FolderLock::write_claim() {
  std::string claim = fmt::format("{} {} {} {}", host_name(), getpid(), token_, ++beats_);
  claim.resize(160, '\n');  // One size for all, so that each write covers the last.
  if (pwrite(file_->descriptor(), claim.data(), claim.size(), 0) != std::ssize(claim)) return false;
  fdatasync(file_->descriptor());  // Or other nodes would not see it.
  return true;
}

bool FolderLock::shows(const std::string& folder, const std::string& token) {
  return read_claim(folder).find(token) != std::string::npos;
}

}  // namespace codistill
