#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "codistill/storage/files.hpp"

namespace codistill {

/// Reads a synced file from the disk itself, and not from this node's memory, which would hide a bad write.
class DirectReader {
 public:
  explicit DirectReader(std::string path);

  /// The CRC-32 of these bytes.
  std::uint32_t checksum(Range bytes);

 private:
  std::byte* pages();
  void fill_buffer(Range wanted);
  Index read(std::byte* to, Range bytes) const;

  std::string path_;
  OpenFile file_;
  std::vector<std::byte> buffer_;
  Range buffered_;  ///< The bytes of the file that it holds.
};

}  // namespace codistill
