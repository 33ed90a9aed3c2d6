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

  const std::string& path() const { return path_; }
  const std::string& url() const { return url_; }
  bool is_copy() const { return folder_ != nullptr; }

  /// The error with the copy's path replaced by the URL that the user knows.
  Error naming_the_source(const Error& error) const;

 private:
  std::shared_ptr<TemporaryFolder> folder_;
  std::string path_;
  std::string url_;
};

}  // namespace codistill
