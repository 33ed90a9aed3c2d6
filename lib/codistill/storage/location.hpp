#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "codistill/storage/file_system.hpp"
#include "codistill/storage/files.hpp"

namespace codistill {

enum class Depth { one_level, recursive };

/// A file or folder, which need not exist, on the file system that its URL chooses. A URL that cannot be used
/// and a damaged archive are bad input; every other failure has the exit code for storage.
class Location {
 public:
  /// A path that goes on after a zip file, as in "shards.zip/a.h5" or "shards.zip/", leads into the archive.
  explicit Location(const std::string& url);

  Location operator/(const std::string& name) const { return {files_, joined(path_, name)}; }
  Location parent() const;
  /// The root folder of this file as a zip archive, whatever its name ends in.
  Location as_archive() const;

  std::string url() const { return files_->url_of(path_); }
  std::string name() const { return file_name(path_); }
  /// Nothing unless open(2) can reach it.
  std::optional<std::string> local_path() const;

  std::optional<FileInfo> status() const { return files_->status(path_); }
  bool exists() const { return status().has_value(); }
  bool is_folder() const { return status().value_or(FileInfo{}).is_folder; }
  /// Files and folders, sorted by their relative names; nothing unless it is a folder. Links are not entered.
  std::vector<FileInfo> list(Depth depth = Depth::one_level) const;

  /// The file may outlive this object.
  std::unique_ptr<InputFile> open() const { return files_->open(path_); }
  std::string read_text() const;

  /// Replaces a file as a whole, and makes the folders above it.
  void write(InputFile& content) const;
  void write_text(std::string text) const;
  /// As FileSystem::create().
  bool create(InputFile& content) const { return files_->create(path_, content); }
  void make_folders() const;
  /// `target` must be derived from the same Location. A file replaces a file; nothing else is replaced.
  void rename_to(const Location& target) const;
  /// What does not exist is removed already. A folder that holds something needs Depth::recursive.
  void remove(Depth depth = Depth::one_level) const;
  void remove_leftovers(const NameTest& is_ours) const { files_->remove_leftovers(path_, is_ours); }

 private:
  Location(std::shared_ptr<FileSystem> files, std::string path)
      : files_(std::move(files)), path_(std::move(path)) {}
  void enter_archives();

  std::shared_ptr<FileSystem> files_;
  std::string path_;
};

}  // namespace codistill
