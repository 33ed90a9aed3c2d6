#pragma once

#include <zip.h>

#include <exception>
#include <memory>
#include <string>
#include <vector>

#include "codistill/storage/file_system.hpp"

namespace codistill {

/// libzip's view of a file on any file system.
class ZipArchive {
 public:
  ZipArchive(std::unique_ptr<InputFile> file, const std::string& url);
  ~ZipArchive();
  ZipArchive(const ZipArchive&) = delete;
  ZipArchive& operator=(const ZipArchive&) = delete;

  zip_t* handle() const { return handle_; }
  Index size() const { return file_->size(); }

  /// Throws what the file below threw, or else libzip's error as bad input.
  [[noreturn]] void fail(const std::string& url, zip_error_t* error);

 private:
  zip_int64_t serve(void* data, zip_uint64_t length, zip_source_cmd_t command);
  Index read(std::span<std::byte> to);

  std::unique_ptr<InputFile> file_;
  Index position_ = 0;
  Range buffered_;
  std::vector<std::byte> buffer_;
  std::exception_ptr failure_;
  zip_error_t error_{};
  zip_t* handle_ = nullptr;
};

}  // namespace codistill
