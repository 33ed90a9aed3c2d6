#include "codistill/data/formats/file_stamp.hpp"

#include <sys/stat.h>

#include <cerrno>
#include <utility>

#include "codistill/core/error.hpp"

namespace codistill {

FileStamp::FileStamp(std::string path, std::string shown_as)
    : path_(std::move(path)), shown_as_(std::move(shown_as)), facts_(facts_now()) {}

// Not the device, which a network file system changes when it is mounted again.
FileStamp::Facts FileStamp::facts_now() const {
  struct stat file {};
  if (stat(path_.c_str(), &file) != 0) return {-1, -1, -1, -1};
  return {static_cast<Index>(file.st_ino), file.st_size, file.st_mtim.tv_sec, file.st_mtim.tv_nsec};
}

void FileStamp::require_unchanged() const {
  const Facts now = facts_now();
  if (now == facts_) return;
  if (now[bytes] < 0 && errno != ENOENT)
    throw bad_input("cannot read {}: {}.", shown_as_, system_message(errno));
  const char* how = now[bytes] < 0                ? "removed"
                    : now[inode] != facts_[inode] ? "replaced"
                    : now[bytes] < facts_[bytes]  ? "truncated"
                                                  : "changed";
  throw bad_input(
      "{} was {} while it was being read. Nothing from after the change was saved. Restore it, and run the "
      "same command.",
      shown_as_, how);
}

}  // namespace codistill
