#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <vector>

#include "codistill/core/error.hpp"
#include "codistill/storage/files.hpp"

namespace codistill {

/// The file of a command's --output. It is written under a hidden name and appears whole, or not at all: an
/// error, TERM and INT leave nothing behind. One thread makes them.
class OutputFile {
 public:
  /// Refuses a path that is one of the `inputs`, a file that an input folder or pattern has, a file among
  /// checkpoints, or no regular file. Makes the folder, but not yet the temporary file.
  OutputFile(const std::string& path, const std::vector<std::string>& inputs);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  const std::string& path() const { return path_; }
  const std::string& temporary() const { return temporary_; }
  /// Syncs the temporary file and renames it.
  void publish() const;

  /// Creates the temporary file, lets `fill` write it, and syncs it. Errors name the path.
  void prepare(const std::function<void(const OpenFile&)>& fill) const;
  /// The same, and publishes it.
  void write(const std::function<void(const OpenFile&)>& fill) const;
  /// An error about the temporary file, as one about the path that the user knows.
  Error with_final_name(const Error& error) const;

 private:
  std::string path_;
  std::string target_;  ///< Where a symbolic link leads.
  std::string temporary_;
  std::atomic<const char*>* for_signals_;
};

}  // namespace codistill
