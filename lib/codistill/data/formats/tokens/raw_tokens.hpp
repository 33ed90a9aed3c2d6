#pragma once

#include "codistill/data/formats/byte_file.hpp"
#include "codistill/data/formats/raw/raw_array.hpp"

namespace codistill {

/// Where the tokens lie in a file that is neither HDF5 nor NumPy.
struct RawTokens {
  /// Its content decides: llm.c's header, else --token-dtype, else text. A binary file is uint16 only if it
  /// is named .bin, and if its values and the vocabulary bear that out. Any other is bad input.
  static RawTokens in(ByteFile& file, const std::string& url, bool is_named_bin, const TableSource& source);

  Index offset = 0;
  Index token_bytes = 1;
  Index count = 0;
  bool is_text = false;
};

}  // namespace codistill
