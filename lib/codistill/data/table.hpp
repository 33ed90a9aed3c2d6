#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "codistill/core/index.hpp"
#include "codistill/core/pulse.hpp"

namespace codistill {

/// A data set on the host, as its file has it.
struct Table {
  Index rows = 0;
  Index width = 0;
  std::variant<std::vector<std::uint8_t>, std::vector<float>> features;
  Index label_width = 0;
  std::vector<double> labels;  ///< As doubles, because HDF5 would read 1.7 as the integer 1 without a word.
  std::string features_place;  ///< "train.h5:/x", for messages.
  std::string labels_place;

  bool holds_bytes() const { return features.index() == 0; }
  /// A hash of the contents, which stays the same when the file moves.
  std::uint64_t fingerprint(Pulse& pulse) const;
};

enum class Split { train, test };

struct TableSource {
  std::string path;
  Split split = Split::train;  ///< Which pair of a folder of IDX files.
  std::string features;        ///< The datasets of an HDF5 file; empty for the usual ones.
  std::string labels;
  double memory = 0;  ///< The bytes that it may take.
};

/// Reads and checks an HDF5 file or a folder of IDX files. Anything wrong with it is bad input.
Table read_table(const TableSource& source, Pulse& pulse);

/// Whether the path is a folder of IDX files with a test set.
bool brings_test_set(const std::string& path);

}  // namespace codistill
