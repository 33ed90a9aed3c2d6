#pragma once

#include <string>
#include <vector>

#include "codistill/core/index.hpp"
#include "codistill/data/formats/csv/numbers.hpp"
#include "codistill/data/table.hpp"

// From the first lines of a text file to the meaning of its columns.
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

  static CsvSample of(const std::string& path, const std::string& shown_as, const std::string& encoding);

  char separator;
  std::vector<Record> records;
  /// What most records have.
  std::size_t cells = 0;
  std::size_t used_cells = 0;
};

/// A number or a truth value.
bool is_value(const std::string& cell);

/// What stands above the rows of a text file.
struct CsvHeader {
  /// Also takes everything above the rows out of the sample. `label` is the name that the user gave, if any.
  CsvHeader(CsvSample& sample, const std::string& label, const std::optional<Schema>& expected,
            const std::string& source_name);

  bool exists = false;
  bool is_of_numbers = false;
  Index line = 0;
  std::vector<std::string> names;         ///< One for each column; empty where it has none.
  std::vector<CsvSample::Record> titles;  ///< The other records above the rows.
};

/// A sentence, with a space before it, if quotes explain why these cells are too many or too few. Else empty.
std::string remark_on_quotes(const std::vector<std::string>& cells);

/// What each column of a text file is for.
struct CsvFormat {
  static CsvFormat of(const std::string& path, const std::string& shown_as, const TableSource& source);

  /// `column 3 ("age")`.
  std::string describe(Index column) const;

  char separator = ',';
  Index header_line = 0;
  Index first_line = 0;            ///< Of the rows.
  std::vector<std::string> names;  ///< Of all columns; empty where one has none.
  std::vector<Index> features;     ///< In the model's order.
  std::vector<Index> labels, kept;
  std::optional<Index> weight;
  /// The features that are read as categories, by their index among those. Each says whether it was asked
  /// for.
  std::map<Index, bool> categorical;
  std::vector<Index> blank;  ///< Those with neither a name nor a value so far.
  NumberReader numbers;
  TableInfo info;  ///< All that is known before the rows are read.
};

}  // namespace codistill
