#pragma once

#include <filesystem>
#include <string>

#include "codistill/core/system.hpp"

namespace codistill::testing {

/// A new folder of this rank's own, removed with its contents at the end.
class ScratchFolder {
 public:
  ScratchFolder() { std::filesystem::create_directory(path_); }
  ~ScratchFolder() { std::filesystem::remove_all(path_); }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  std::string path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ / name; }

 private:
  std::filesystem::path path_ = std::filesystem::temp_directory_path() / ("codistill-" + unique_token());
};

}  // namespace codistill::testing
