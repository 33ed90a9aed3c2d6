#pragma once

#include <string>
#include <vector>

#include "codistill/core/index.hpp"

namespace codistill {

/// The first records of a text file, cut by the separator that makes the most sense of them.
struct CsvSample {
  struct Record {
    Index line;
    std::vector<std::string> cells;

    /// Empty beyond the last.
    const std::string& cell(std::size_t column) const;
    /// Up to the last cell that is not empty.
    std::size_t used() const;
  };

  static CsvSample of(const std::string& path, const std::string& shown_as);

  char separator;
  std::vector<Record> records;
  /// What most records have.
  std::size_t cells = 0;
  std::size_t used_cells = 0;
};

/// A number or a truth value.
bool is_value(const std::string& cell);

}  // namespace codistill
