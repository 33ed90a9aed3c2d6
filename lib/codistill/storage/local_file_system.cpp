#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "codistill/core/error.hpp"
#include "codistill/core/heartbeat.hpp"
#include "codistill/storage/file_system.hpp"
#include "codistill/storage/files.hpp"
#include "codistill/storage/leftovers.hpp"

namespace codistill {
namespace {

class LocalInput final : public InputFile {
 public:
  // Without O_NONBLOCK, opening a pipe would wait forever.
  explicit LocalInput(const std::string& path) : path_(path), file_(path, O_RDONLY | O_NONBLOCK) {
    struct stat facts {};
    if (fstat(file_.descriptor(), &facts) != 0 || !S_ISREG(facts.st_mode)) {
      throw storage_error("{} is not a regular file.", path);
    }
    size_ = facts.st_size;
  }

  Index size() const override { return size_; }

  void read(Index offset, std::span<std::byte> to) override {
    require_within(*this, {offset, std::ssize(to)}, path_);
    while (!to.empty()) {
      const auto count = pread(file_.descriptor(), to.data(), to.size(), offset);
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) {
        throw storage_error("cannot read {}: {}.", path_,
                            count < 0 ? system_message(errno) : "it has shrunk");
      }
      offset += count;
      to = to.subspan(count);
      heartbeat();
    }
  }

 private:
  std::string path_;
  OpenFile file_;
  Index size_ = 0;
};

class LocalFileSystem final : public FileSystem {
 public:
  std::string url_of(const std::string& path) const override { return path; }
  bool is_local() const override { return true; }

  std::optional<FileInfo> status(const std::string& path) override {
    struct stat facts {};
    if (lstat(path.c_str(), &facts) != 0) {
      if (errno == ENOENT || errno == ENOTDIR) return std::nullopt;
      throw storage_error("cannot read {}: {}.", path, system_message(errno));
    }
    const bool is_link = S_ISLNK(facts.st_mode);
    if (is_link) stat(path.c_str(), &facts);  // A dangling link stays a file, which cannot be opened.
    return FileInfo{.is_folder = S_ISDIR(facts.st_mode),
                    .bytes = S_ISREG(facts.st_mode) ? facts.st_size : 0,
                    .modified = static_cast<double>(facts.st_mtim.tv_sec) +
                                1e-9 * static_cast<double>(facts.st_mtim.tv_nsec),
                    .is_link = is_link};
  }

  std::vector<FileInfo> list(const std::string& path) override {
    std::vector<FileInfo> entries;
    if (is_regular_file(path)) return entries;
    for (const std::string& name : list_folder(path)) {
      if (const auto entry = status(joined(path, name))) entries.emplace_back(*entry).name = name;
      heartbeat();
    }
    return entries;
  }

  std::unique_ptr<InputFile> open(const std::string& path) override {
    return std::make_unique<LocalInput>(path);
  }

  void write(const std::string& path, InputFile& content) override {
    write_beside(path, content, [&](const std::string& temporary) { rename_durably(temporary, path); });
  }

  // O_EXCL would show an unfinished file, and NFS has no rename that refuses to replace.
  bool create(const std::string& path, InputFile& content) override {
    bool is_new = false;
    write_beside(path, content, [&](const std::string& temporary) {
      is_new = link(temporary.c_str(), path.c_str()) == 0;
      if (!is_new && errno != EEXIST) {
        const bool lacks_links = errno == EPERM || errno == EOPNOTSUPP || errno == ENOSYS;
        const Error error = storage_error("cannot link {}: {}.", path, system_message(errno));
        if (lacks_links) throw RefusedRequest(error);
        throw Error(error);
      }
      unlink(temporary.c_str());
      failure_of([&] { OpenFile(parent_of(path), O_RDONLY | O_DIRECTORY).sync(); });  // Not all folders can.
    });
    return is_new;
  }

  void make_folders(const std::string& path) override { codistill::make_folders(path); }

  void rename(const std::string& from, const std::string& to) override {
    make_folders(parent_of(to));
    rename_durably(from, to);
  }

  void remove(const std::string& path, bool /*is_folder*/) override { remove_file(path); }

 private:
  void write_beside(const std::string& path, InputFile& content,
                    const std::function<void(const std::string&)>& publish) {
    make_folders(parent_of(path));
    const std::string temporary = owned_temporary_name_for(path);
    try {
      const OpenFile file(temporary, O_WRONLY | O_CREAT | O_EXCL, path);
      read_in_pieces(content, [&](std::string_view piece) { file.write_steadily(piece); });
      file.sync();
      publish(temporary);
    } catch (...) {
      unlink(temporary.c_str());
      throw;
    }
  }
};

}  // namespace

std::shared_ptr<FileSystem> local_file_system() { return std::make_shared<LocalFileSystem>(); }

}  // namespace codistill
