#pragma once

#include "codistill/data/table.hpp"

namespace codistill {

struct Packed {
  std::string text;
  std::string json;
  std::vector<std::string> notes;
  std::vector<std::string> warnings;
};

/// Writes a data set, with its test part if it has one, as the HDF5 file that trains fastest and gives the
/// same weights. The file appears whole or not at all, and little of it is in memory at a time.
Packed pack_data_set(TableSource source, const std::string& output);

}  // namespace codistill
