#include "codistill/data/formats/byte_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <string_view>
#include <utility>

#include "codistill/core/error.hpp"

namespace codistill {

ByteFile::ByteFile(std::string path, std::string shown_as, Reading reading)
    : path_(std::move(path)), source_(std::move(shown_as)), stamp_{FileStamp(path_, source_)} {
  struct stat facts {};
  if (stat(path_.c_str(), &facts) != 0)
    throw bad_input("cannot read {}: {}.", source_, system_message(errno));
  if (!S_ISREG(facts.st_mode)) {
    throw bad_input("{} is not a regular file, and data is read more than once. Save it as one.", source_);
  }
  size_ = facts.st_size;
  const std::string start = text_at(0, 3);
  close();
  is_gzipped_ = reading == unpacked && start == "\x1f\x8b\x08";
}

void ByteFile::open() {
  descriptor_ = ::open(path_.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor_ < 0) throw bad_input("cannot read {}: {}.", source_, system_message(errno));
  if (!is_gzipped_) return;
  unpacker_ = gzdopen(descriptor_, "rb");
  if (unpacker_ == nullptr) throw std::bad_alloc();
  gzbuffer(unpacker_, 1 << 16);
}

void ByteFile::close() {
  if (unpacker_ != nullptr) {
    gzclose(std::exchange(unpacker_, nullptr));
  } else if (descriptor_ >= 0) {
    ::close(descriptor_);
  }
  descriptor_ = -1;
}

Index ByteFile::read_some(Index offset, void* to, Index bytes) {
  return read_unchanged(stamp_, [&] {
    if (descriptor_ < 0) open();
    return is_gzipped_ ? inflate(offset, to, bytes) : read_plain(offset, to, bytes);
  });
}

Index ByteFile::read_plain(Index offset, void* to, Index bytes) {
  Index done = 0;
  while (done < bytes) {
    const Index count = pread(descriptor_, static_cast<char*>(to) + done, bytes - done, offset + done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) throw bad_input("cannot read {}: {}.", source_, system_message(errno));
    done += std::max<Index>(count, 0);
  }
  return done;
}

Index ByteFile::inflate(Index offset, void* to, Index bytes) {
  gzseek(unpacker_, offset, SEEK_SET);
  const auto count = static_cast<Index>(gzfread(to, 1, bytes, unpacker_));
  int status = Z_OK;
  const std::string_view message = gzerror(unpacker_, &status);
  if (status == Z_OK) return count;
  throw bad_input("cannot read {}: {}. The file is damaged or truncated.", source_,
                  message.substr(message.find(' ') + 1));
}

void ByteFile::read(Index offset, void* to, Index bytes) {
  if (read_some(offset, to, bytes) < bytes)
    throw bad_input("{} ends too early: the file is truncated.", source_);
}

std::string ByteFile::text_at(Index offset, Index most) {
  std::string text(most, '\0');
  text.resize(read_some(offset, text.data(), most));
  return text;
}

}  // namespace codistill
