#pragma once

#include <memory>
#include <string>

#include "codistill/core/error.hpp"
#include "codistill/storage/location.hpp"

namespace codistill {

/// A private folder in $TMPDIR, removed with its contents at the end. What a killed process left is removed
/// when the next one is made on that node.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

/// A file, or a folder with all below it, as a path for libraries that need one. What is local already is not
/// copied. A copy keeps its name, and lasts until the last object that shares it is gone.
class LocalCopy {
 public:
  /// A source that is not local and does not exist is bad input.
  explicit LocalCopy(const Location& source);
  /// The copy that another process has made, and will remove.
  static LocalCopy borrowed(std::string path, std::string url) { return {std::move(path), std::move(url)}; }

  const std::string& path() const { return path_; }
  const std::string& url() const { return url_; }
  bool is_copy() const { return path_ != url_; }

 private:
  LocalCopy(std::string path, std::string url) : path_(std::move(path)), url_(std::move(url)) {}

  std::shared_ptr<TemporaryFolder> folder_;
  std::string path_;
  std::string url_;
};

}  // namespace codistill
