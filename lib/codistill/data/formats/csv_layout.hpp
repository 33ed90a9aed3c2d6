#pragma once

#include "codistill/data/formats/csv_numbers.hpp"
#include "codistill/data/table.hpp"

namespace codistill {

/// What each column of a text file is for.
struct CsvLayout {
  static CsvLayout of(const std::string& path, const std::string& shown_as, const TableSource& source);

  /// `column 3 ("age")`.
  std::string describe(Index column) const;

  char separator = ',';
  Index header_line = 0;
  Index first_line = 0;            ///< Of the rows.
  std::vector<std::string> names;  ///< Of all columns; empty where one has none.
  std::vector<Index> features;     ///< In the model's order.
  std::optional<Index> label;
  std::vector<Index> blank;  ///< Those with neither a name nor a value so far.
  NumberReader numbers;
  TableInfo info;  ///< All that is known before the rows are read.
};

}  // namespace codistill
