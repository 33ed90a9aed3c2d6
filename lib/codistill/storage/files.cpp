#include "codistill/storage/files.hpp"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <filesystem>
#include <thread>

#include "codistill/core/clock.hpp"
#include "codistill/core/error.hpp"
#include "codistill/core/heartbeat.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"

namespace codistill {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kTemporaryEnding = ".codistill-tmp";

void check_path(const std::error_code& error, const char* action, const std::string& path) {
  if (error) throw storage_error("cannot {} {}: {}.", action, path, error.message());
}

}  // namespace

OpenFile::OpenFile(const std::string& path, int flags, const std::string& shown_as)
    : path_(shown_as.empty() ? path : shown_as), descriptor_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {
  check(descriptor_ >= 0, (flags & O_CREAT) != 0 ? "write" : "open");
}

OpenFile::~OpenFile() { close(descriptor_); }

void OpenFile::check(bool succeeded, const char* action) const {
  if (!succeeded) throw storage_error("cannot {} {}: {}.", action, path_, system_message(errno));
}

void OpenFile::write(std::string_view text) const {
  while (!text.empty()) {
    const auto written = ::write(descriptor_, text.data(), text.size());
    check(written >= 0 || errno == EINTR, "write");
    text.remove_prefix(std::max<Index>(written, 0));
  }
}

void OpenFile::write_at(Index offset, std::string_view text) const {
  for (Index done = 0; done < std::ssize(text);) {
    const auto written = pwrite(descriptor_, text.data() + done, text.size() - done, offset + done);
    check(written >= 0 || errno == EINTR, "write");
    done += std::max<Index>(written, 0);
  }
}

// Linux's NFS client widens a write to the whole cached page, and so over its neighbours, unless it holds a
// lock on some part of the file. Where locks are missing, reading back is what finds such damage.
void OpenFile::share_with_other_writers(int writer) const {
  constexpr Index kBeyondAnyData = Index{1} << 62;
  struct flock part {};
  part.l_type = F_WRLCK;
  part.l_whence = SEEK_SET;
  part.l_start = kBeyondAnyData + writer;
  part.l_len = 1;
  fcntl(descriptor_, F_OFD_SETLK, &part);
}

void OpenFile::truncate(Index bytes) const { check(ftruncate(descriptor_, bytes) == 0, "truncate"); }

void OpenFile::reserve(Index bytes) const {
  int status = 0;
  do {
    status = fallocate(descriptor_, 0, 0, bytes);
  } while (status != 0 && errno == EINTR);
  if (status == 0) return;
  if (errno == EOPNOTSUPP || errno == ENOSYS) {
    // This file system cannot reserve. Its free space is the next best evidence, and reading back catches the
    // rest.
    struct statvfs disk {};
    const bool known = fstatvfs(descriptor_, &disk) == 0 && disk.f_blocks > 0;
    if (!known || disk.f_bavail * disk.f_frsize >= static_cast<std::uint64_t>(bytes)) return;
    errno = ENOSPC;
  }
  const std::string cause = system_message(errno);
  throw storage_error("cannot reserve {} in {}: {}.", format_bytes(static_cast<double>(bytes)),
                      parent_of(path_), cause);
}

void OpenFile::write_back(Range bytes, bool wait) const {
  const unsigned flags = SYNC_FILE_RANGE_WRITE | (wait ? SYNC_FILE_RANGE_WAIT_AFTER : 0);
  const int status = sync_file_range(descriptor_, bytes.first, bytes.count, flags);
  // A write error is reported only once, so it cannot be left for sync() to find.
  check(status == 0 || (errno != EIO && errno != ENOSPC && errno != EDQUOT), "write");
}

void OpenFile::write_steadily(std::string_view text) const {
  if (text.empty()) return;
  write(text);
  if (last_written_.count > 0) write_back(last_written_, true);
  last_written_ = {last_written_.end(), std::ssize(text)};
  write_back(last_written_, false);
  heartbeat();
}

void OpenFile::sync() const { check(fsync(descriptor_) == 0 || errno == EINVAL, "sync"); }

bool path_exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

bool is_folder(const std::string& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool is_regular_file(const std::string& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

std::string absolute_path(const std::string& path) {
  std::string full = fs::absolute(path).string();
  // Removing "folder/.." by its spelling would be wrong after a symbolic link.
  if (full.find("..") == std::string::npos) full = fs::path(full).lexically_normal().string();
  while (full.size() > 1 && full.ends_with('/')) full.pop_back();
  return full;
}

std::string parent_of(const std::string& path) {
  const fs::path parent = fs::path(path).parent_path();
  return parent.empty() ? "." : parent.string();
}

std::string file_name(std::string_view path) { return fs::path(path).filename(); }

Index file_size(const std::string& path) {
  std::error_code error;
  const auto size = fs::file_size(path, error);
  check_path(error, "read", path);
  return static_cast<Index>(size);
}

double seconds_since_modified(const std::string& path) {
  std::error_code error;
  const auto modified = fs::last_write_time(path, error);
  check_path(error, "read", path);
  return std::max(0.0, std::chrono::duration<double>(fs::file_time_type::clock::now() - modified).count());
}

bool wait_until_visible(const std::function<bool()>& is_visible) {
  constexpr double kSeconds = 5;
  bool visible = false;
  for (const Stopwatch waited; waited.seconds() < kSeconds; heartbeat()) {
    failure_of([&] { visible = is_visible(); });
    if (visible) break;
    std::this_thread::sleep_for(Seconds(0.1));
  }
  return visible;
}

std::vector<std::string> list_folder(const std::string& path) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(path, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    names.push_back(entry->path().filename().string());
  }
  if (error != std::errc::no_such_file_or_directory) check_path(error, "list", path);
  std::ranges::sort(names);
  return names;
}

std::optional<std::string> read_file(const std::string& path) {
  if (!path_exists(path)) return std::nullopt;
  const OpenFile file(path, O_RDONLY);
  std::string content;
  std::array<char, 1 << 16> block{};
  while (true) {
    const auto count = read(file.descriptor(), block.data(), block.size());
    if (count == 0) return content;
    if (count < 0 && errno != EINTR) throw storage_error("cannot read {}: {}.", path, system_message(errno));
    content.append(block.data(), std::max<Index>(count, 0));
  }
}

void make_folders(const std::string& path) {
  std::error_code error;
  fs::create_directories(path, error);
  check_path(error, "create the folder", path);
}

void remove_file(const std::string& path) {
  std::error_code error;
  fs::remove(path, error);
  check_path(error, "remove", path);
}

std::string temporary_name_for(const std::string& path) {
  return fmt::format("{}/.{}.{}{}", parent_of(path), fs::path(path).stem().string(), unique_token(),
                     kTemporaryEnding);
}

bool is_temporary_name(std::string_view name) {
  // MPI-IO keeps files of its own beside an open one, under longer names.
  return name.starts_with('.') && name.find(kTemporaryEnding) != std::string::npos;
}

void remove_temporary_files(const std::string& folder) {
  for (const std::string& name : list_folder(folder)) {
    if (is_temporary_name(name)) remove_file(fmt::format("{}/{}", folder, name));
  }
}

void rename_durably(const std::string& from, const std::string& to) {
  std::error_code error;
  fs::rename(from, to, error);
  check_path(error, "write", to);
  OpenFile(parent_of(to), O_RDONLY | O_DIRECTORY).sync();
}

void replace_file(const std::string& path, std::string_view content) {
  const std::string temporary = temporary_name_for(path);
  try {
    const OpenFile file(temporary, O_WRONLY | O_CREAT | O_EXCL);
    file.write(content);
    file.sync();
    rename_durably(temporary, path);
  } catch (const Error& error) {
    unlink(temporary.c_str());
    const std::string_view message = error.what();
    throw storage_error("cannot write {}{}", path, message.substr(message.rfind(':')));
  }
}

}  // namespace codistill
