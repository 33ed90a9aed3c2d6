#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "codistill/core/error.hpp"
#include "codistill/core/index.hpp"

namespace codistill {

using NameTest = std::function<bool(const std::string&)>;

struct FileInfo {
  std::string name;  ///< In a listing, relative to its folder.
  bool is_folder = false;
  Index bytes = 0;
  double modified = 0;  ///< Seconds since 1970.
  bool is_link = false;
};

/// A server has understood a request and refused it, so asking again will not help.
struct RefusedRequest : Error {
  explicit RefusedRequest(const Error& error) : Error(error) {}
};

/// From opening a file on a server.
struct MissingFile : Error {
  explicit MissingFile(const Error& error) : Error(error) {}
};

class InputFile {
 public:
  virtual ~InputFile() = default;

  virtual Index size() const = 0;
  /// Fills all of `to`, or throws. On a server each call is a request, and in a compressed member of an
  /// archive a step back starts over: read large pieces, in order.
  virtual void read(Index offset, std::span<std::byte> to) = 0;

  std::string text_at(Range bytes) {
    std::string text(bytes.count, '\0');
    read(bytes.first, std::as_writable_bytes(std::span(text)));
    return text;
  }
};

/// What each kind of storage provides. Use it through a Location, which checks the conditions named here. One
/// thread at a time may use a file system and the files that it has opened.
class FileSystem {
 public:
  virtual ~FileSystem() = default;

  /// For messages.
  virtual std::string url_of(const std::string& path) const = 0;
  virtual bool is_local() const { return false; }

  virtual std::optional<FileInfo> status(const std::string& path) = 0;
  /// One level, in any order; nothing unless it is a folder.
  virtual std::vector<FileInfo> list(const std::string& path) = 0;
  virtual std::unique_ptr<InputFile> open(const std::string& path) = 0;

  /// Makes the folders above it too. Readers see the old file or the new one, never a part. It pulls the
  /// content, so that a transfer that breaks can start again without a buffer.
  virtual void write(const std::string& path, InputFile& content) = 0;
  /// The same, but only if the file is absent, which is decided in one step. Returns whether it was. After a
  /// lost response, false may also mean that the call itself has made the file.
  virtual bool create(const std::string& path, InputFile& content);
  virtual void make_folders(const std::string& path) = 0;
  /// `from` exists, and `to` is new or, like `from`, a file. Makes the folders above `to`.
  virtual void rename(const std::string& from, const std::string& to) = 0;
  /// A file, or an empty folder.
  virtual void remove(const std::string& path, bool is_folder) = 0;

  /// Removes what broken writes left in a folder. Where those of other programs look the same, `is_ours`
  /// decides by the name that was being written.
  virtual void remove_leftovers(const std::string& folder, const NameTest& is_ours);
};

std::shared_ptr<FileSystem> local_file_system();

/// Read-only. Paths are relative to the archive, whose root is "".
std::shared_ptr<FileSystem> zip_file_system(std::unique_ptr<InputFile> archive, const std::string& url);

/// For s3, webhdfs and swebhdfs. Paths have no leading slash, and the root is "".
std::shared_ptr<FileSystem> remote_file_system(const std::string& scheme, const std::string& authority);

/// A text as a file's content.
class TextInput final : public InputFile {
 public:
  explicit TextInput(std::string text) : text_(std::move(text)) {}
  Index size() const override { return std::ssize(text_); }
  void read(Index offset, std::span<std::byte> to) override;

 private:
  std::string text_;
};

/// Reads a file in order, some megabytes at a time.
void read_in_pieces(InputFile& file, const std::function<void(std::string_view)>& take);

/// Throws unless the bytes lie within the file.
void require_within(const InputFile& file, Range bytes, const std::string& url);

/// "a/b"; "b" in the root.
std::string joined(const std::string& folder, const std::string& name);

}  // namespace codistill
