#include "codistill/data/table.hpp"

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/limits.hpp"

namespace codistill {

std::string Schema::describe_feature(Index index) const {
  return columns.empty() ? fmt::format("column {}", index) : "column " + excerpt(columns[index]);
}

void Remarks::add(const Remarks& more) {
  for (const std::string& note : more.notes) {
    if (std::ranges::count(notes, note) == 0) notes.push_back(note);
  }
  add_warnings(warnings, more.warnings);
}

std::string Table::source_of(Index row, bool of_label) {
  return fmt::format("{} row {}", of_label ? labels_source : features_source, row);
}

std::vector<std::string> column_of(const std::vector<std::string>& cells, std::size_t column,
                                   std::size_t columns) {
  std::vector<std::string> own;
  for (std::size_t i = column; i < cells.size(); i += columns) own.push_back(cells[i]);
  return own;
}

Index row_width(const Shape& shape, const std::string& source) {
  if (shape.empty()) throw bad_input("{} is a single value, but must have a row for each sample.", source);
  if (*std::ranges::min_element(shape) <= 0) {
    const Error error = bad_input("{} is empty: its shape is {}.", source, format_shape(shape));
    if (shape[0] == 0) throw NoRows(error);
    throw Error(error);
  }
  double width = 1;  // A header may claim more than an integer holds.
  for (std::size_t d = 1; d < shape.size(); ++d) width *= static_cast<double>(shape[d]);
  if (width > limits::kRowValues) {
    throw bad_input(
        "{} has the shape {}, so one row would take {} of memory. The limit is {} values in a row.", source,
        format_shape(shape), format_bytes(4 * width), format_count(limits::kRowValues));
  }
  if (shape[0] > limits::kRows || static_cast<double>(shape[0]) * width > 1e15) {
    throw bad_input("{} has the shape {}, but the limits are 10^12 rows and 10^15 values.", source,
                    format_shape(shape));
  }
  return static_cast<Index>(width);
}

}  // namespace codistill
