#include "codistill/storage/direct_reader.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "codistill/core/error.hpp"
#include "codistill/core/hash.hpp"

namespace codistill {
namespace {

// O_DIRECT wants whole pages, in memory and in the file.
constexpr Index kPage = 4096;
constexpr Index kWindow = 8 << 20;
/// One read serves many small datasets.
constexpr Index kLeastWindow = 128 << 10;

}  // namespace

DirectReader::DirectReader(std::string path) : path_(std::move(path)), file_(path_, O_RDONLY) {
  // Some file systems refuse O_DIRECT. Dropping the cache then does the same, more slowly.
  posix_fadvise(file_.descriptor(), 0, 0, POSIX_FADV_DONTNEED);
  fcntl(file_.descriptor(), F_SETFL, O_DIRECT);
}

std::uint32_t DirectReader::checksum(Range bytes) {
  std::uint32_t sum = 0;
  for (Index at = bytes.first; at < bytes.end();) {
    const Range rest{at, bytes.end() - at};
    if (!buffered_.contains(at)) fill_buffer(rest);
    const Range fresh = buffered_.overlap(rest);
    if (fresh.count == 0) throw storage_error("cannot read {}: the file is truncated.", path_);
    sum = crc32_of(Bytes(pages() + (at - buffered_.first), fresh.count), sum);
    at = fresh.end();
  }
  return sum;
}

std::byte* DirectReader::pages() {
  return buffer_.data() + (kPage - reinterpret_cast<std::uintptr_t>(buffer_.data()) % kPage);
}

void DirectReader::fill_buffer(Range wanted) {
  const Index start = wanted.first / kPage * kPage;
  const Index count = std::clamp(divide_up(wanted.end() - start, kPage) * kPage, kLeastWindow, kWindow);
  buffer_.resize(std::max(std::ssize(buffer_), count + kPage));
  buffered_ = {start, read(pages(), {start, count})};
}

Index DirectReader::read(std::byte* to, Range bytes) const {
  const int descriptor = file_.descriptor();
  while (true) {
    const Index count = pread(descriptor, to, bytes.count, bytes.first);
    if (count >= 0) return count;
    const int cause = errno;
    if (cause == EINVAL && (fcntl(descriptor, F_GETFL) & O_DIRECT) != 0) {
      fcntl(descriptor, F_SETFL, 0);  // This file system wants larger blocks.
    } else if (cause != EINTR) {
      throw storage_error("cannot read {}: {}.", path_, system_message(cause));
    }
  }
}

}  // namespace codistill
