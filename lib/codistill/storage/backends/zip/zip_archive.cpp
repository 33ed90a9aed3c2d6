#include "codistill/storage/backends/zip/zip_archive.hpp"

#include <utility>

#include "codistill/core/error.hpp"

namespace codistill {

ZipArchive::ZipArchive(std::unique_ptr<InputFile> file, const std::string& url) : file_(std::move(file)) {
  const auto callback = [](void* self, void* data, zip_uint64_t length, zip_source_cmd_t command) {
    auto& archive = *static_cast<ZipArchive*>(self);
    try {
      return archive.serve(data, length, command);
    } catch (...) {
      archive.failure_ = std::current_exception();
      zip_error_set(&archive.error_, ZIP_ER_READ, 0);
      return zip_int64_t{-1};
    }
  };
  if (size() == 0) throw bad_input("cannot read {}: it is empty.", url);
  zip_source_t* source = zip_source_function_create(callback, this, &error_);
  if (source != nullptr) handle_ = zip_open_from_source(source, ZIP_RDONLY, &error_);
  if (handle_ != nullptr) return;
  zip_source_free(source);
  fail(url, &error_);
}

ZipArchive::~ZipArchive() { zip_discard(handle_); }

void ZipArchive::fail(const std::string& url, zip_error_t* error) {
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  switch (zip_error_code_zip(error)) {
    case ZIP_ER_NOZIP: throw bad_input("cannot read {}: it is not a zip archive, or it is truncated.", url);
    case ZIP_ER_NOPASSWD:
    case ZIP_ER_ENCRNOTSUPP:
      throw bad_input("cannot read {}: it is encrypted. Unpack the archive first.", url);
    case ZIP_ER_COMPNOTSUPP:
      throw bad_input("cannot read {}: libzip lacks its compression method. Unpack the archive first.", url);
    default:
      const std::string cause = zip_error_strerror(error);
      zip_error_fini(error);
      throw bad_input("cannot read {}: the archive is damaged ({}).", url, cause);
  }
}

zip_int64_t ZipArchive::serve(void* data, zip_uint64_t length, zip_source_cmd_t command) {
  switch (command) {
    case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    case ZIP_SOURCE_STAT: {
      auto* facts = static_cast<zip_stat_t*>(data);
      zip_stat_init(facts);
      facts->size = size();
      facts->valid = ZIP_STAT_SIZE;
      return sizeof(zip_stat_t);
    }
    case ZIP_SOURCE_READ: return read({static_cast<std::byte*>(data), length});
    case ZIP_SOURCE_SEEK: {
      const zip_int64_t target = zip_source_seek_compute_offset(position_, size(), data, length, &error_);
      if (target < 0) return -1;
      position_ = target;
      return 0;
    }
    case ZIP_SOURCE_TELL: return position_;
    case ZIP_SOURCE_ERROR: return zip_error_to_data(&error_, data, length);
    default: return 0;
  }
}

// libzip asks for a few kilobytes at a time, and each read below may be a request to a server. The buffer
// grows while reads follow each other.
Index ZipArchive::read(std::span<std::byte> to) {
  constexpr Index kLeastBytes = 64 << 10;
  constexpr Index kMostBytes = 4 << 20;
  const Range wanted = Range{position_, std::ssize(to)}.overlap({0, size()});
  while (position_ < wanted.end()) {
    if (position_ < buffered_.first || position_ >= buffered_.end()) {
      const Index ahead = position_ == buffered_.end() ? 2 * buffered_.count : 0;
      buffer_.resize(std::min(std::clamp(ahead, kLeastBytes, kMostBytes), size() - position_));
      buffered_ = {};
      file_->read(position_, buffer_);
      buffered_ = {position_, std::ssize(buffer_)};
    }
    const Index count = std::min(wanted.end(), buffered_.end()) - position_;
    std::copy_n(&buffer_[position_ - buffered_.first], count, &to[position_ - wanted.first]);
    position_ += count;
  }
  return wanted.count;
}

}  // namespace codistill
