#pragma once

#include <array>
#include <string>

#include "codistill/data/formats/file_stamp.hpp"

struct gzFile_s;

namespace codistill {

/// The bytes of a local file, gunzipped if need be; seeking back then starts over. Failures are bad input.
class ByteFile {
 public:
  enum Reading { unpacked, as_it_is };

  ByteFile(std::string path, std::string shown_as, Reading reading = unpacked);
  ~ByteFile() { close(); }
  ByteFile(const ByteFile&) = delete;
  ByteFile& operator=(const ByteFile&) = delete;

  const std::string& source() const { return source_; }
  bool is_gzipped() const { return is_gzipped_; }
  Index size_on_disk() const { return size_; }

  /// Fewer bytes only at the end.
  Index read_some(Index offset, void* to, Index bytes);
  void read(Index offset, void* to, Index bytes);
  std::string text_at(Index offset, Index most);
  /// The next read opens it again.
  void close();

 private:
  void open();
  Index read_plain(Index offset, void* to, Index bytes);
  Index inflate(Index offset, void* to, Index bytes);

  std::string path_;
  std::string source_;
  std::array<FileStamp, 1> stamp_;
  Index size_ = 0;
  bool is_gzipped_ = false;
  int descriptor_ = -1;
  gzFile_s* unpacker_ = nullptr;
};

}  // namespace codistill
