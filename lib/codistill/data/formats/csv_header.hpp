#pragma once

#include "codistill/data/formats/csv_sample.hpp"
#include "codistill/data/table.hpp"

namespace codistill {

/// What stands above the rows of a text file.
struct CsvHeader {
  /// Also takes everything above the rows out of the sample. `label` is the name that the user gave, if any.
  CsvHeader(CsvSample& sample, const std::string& label, const std::optional<Schema>& expected,
            const std::string& place);

  bool exists = false;
  bool is_of_numbers = false;
  Index line = 0;
  std::vector<std::string> names;  ///< One for each column; empty where it has none.
};

bool is_usual_label_name(const std::string& name);

}  // namespace codistill
