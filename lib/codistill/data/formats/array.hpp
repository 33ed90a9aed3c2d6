#pragma once

#include <functional>

#include "codistill/data/table.hpp"

namespace codistill {

/// Numbers or texts in a file, with a row for each sample.
class Array : public Remarks {
 public:
  virtual ~Array() = default;

  /// Each row flattened, the last index running fastest.
  virtual void read(Range rows, Destination to) = 0;
  /// Only for one that holds_text.
  virtual std::vector<std::string> read_texts(Range /*rows*/) { return {}; }
  /// As Table::close().
  virtual void close() = 0;
  /// Only for one that is_from_matlab.
  virtual void reverse_dimensions() {}

  Index width() const { return row_width(shape, source_name); }

  std::string source_name;
  Shape shape;
  bool holds_bytes = false;
  bool holds_text = false;
  bool holds_integers = false;
  bool has_fill_values = false;  ///< They are read as NaN.
  bool is_from_matlab = false;   ///< MATLAB stores its arrays with the dimensions reversed.
  bool is_sequential = false;
  bool is_compressed = false;
  LabelNames names;                  ///< Of an enumeration's values.
  std::vector<std::string> columns;  ///< The names of a row's values, if they have any.
  Categories categories;
  Units units;
  std::vector<InputArray> parts;  ///< Of one that joins several.
};

struct NamedArray {
  std::string name;
  std::unique_ptr<Array> array;
};
using NamedArrays = std::vector<NamedArray>;

/// Any but the features, or else any but the labels, may be absent.
struct TableArrays {
  std::unique_ptr<Array> features, labels, weights = {};
  NamedArrays kept = {};
};

/// Checks that they belong together.
std::unique_ptr<Table> table_of_arrays(TableArrays arrays, const TableSource& source);

/// One value of each row as text, whatever its type. It is empty where that is NaN.
std::vector<std::string> texts_of(Array& array, Range rows);

/// The arrays side by side. Those of one shape become the channels of a sample, and any others named columns.
std::unique_ptr<Array> joined_labels(NamedArrays arrays, const std::string& source_name);
/// The same, with texts and enumerations as categories.
std::unique_ptr<Array> joined_features(NamedArrays arrays, const std::string& source_name,
                                       const TableSource& source);

/// Gives any column of a two-dimensional array as an array of its own. Together they read it once.
using ColumnOpener = std::function<std::unique_ptr<Array>(Index column, const std::string& source_name)>;
ColumnOpener columns_of(std::unique_ptr<Array> block);

/// For an array whose first index runs fastest. read_tile(rows, to) gives some rows in that order.
void read_column_major(const Shape& shape, Range rows, Destination to,
                       const std::function<void(Range, Destination)>& read_tile);

}  // namespace codistill
