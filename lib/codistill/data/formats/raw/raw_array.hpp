#pragma once

#include "codistill/data/formats/array.hpp"
#include "codistill/data/formats/byte_file.hpp"

namespace codistill {

/// Describes values that lie side by side from some offset in a file to its end.
struct RawHeader {
  char kind;  ///< As NumPy has them: b, i, u, f, S or U.
  Index bytes;
  bool is_big_endian = false;
  bool is_column_major = false;
  Index offset = 0;
  Shape shape;
};

std::unique_ptr<Array> raw_array(std::unique_ptr<ByteFile> file, const RawHeader& header);

/// MNIST's format.
std::unique_ptr<Array> open_idx(const std::string& path, const std::string& shown_as);
std::unique_ptr<Array> open_npy(const std::string& path, const std::string& shown_as);

}  // namespace codistill
