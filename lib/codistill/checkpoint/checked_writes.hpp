#pragma once

#include <string>
#include <vector>

#include "codistill/storage/files.hpp"

namespace codistill {

/// The parts of a file that one rank has written, which it brings to the disk and reads back.
class CheckedWrites {
 public:
  CheckedWrites(const std::string& path, const std::string& shown_as);

  const OpenFile& file() const { return file_; }
  /// Takes note of bytes that have just been written, and of their CRC-32.
  void add(const std::string& dataset, Range bytes, std::uint32_t checksum);
  /// Once all ranks have synced the file, since one may have spoilt another's part.
  void read_back() const;

 private:
  struct Extent {
    std::string dataset;
    Range bytes;
    std::uint32_t checksum;
  };

  std::string path_;
  OpenFile file_;
  std::vector<Extent> extents_;
  std::vector<Range> sent_;  ///< The large ones.
};

}  // namespace codistill
