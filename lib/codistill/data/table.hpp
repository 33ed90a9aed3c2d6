#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "codistill/core/error.hpp"
#include "codistill/core/index.hpp"
#include "codistill/core/warning.hpp"
#include "codistill/data/options.hpp"

namespace codistill {

/// Where values go, and as what. Only what is stored as uint8 is read as that, and only an array of integers
/// as int64.
using Destination = std::variant<std::uint8_t*, float*, double*, std::int64_t*>;

inline Destination advanced(Destination to, Index values) {
  return std::visit([&](auto* start) { return Destination(start + values); }, to);
}

/// The categorical features, by their index in a row. One of text is read as the index of its value in this
/// list. One of numbers has no list, and is read as it is.
using Categories = std::map<Index, std::vector<std::string>>;

/// Each holds from its column up to the next entry's. units.hpp reads them.
using Units = std::map<Index, std::string>;

/// Where MATLAB has the samples of an array. Other writers have no choice.
enum class Orientation { fixed, samples_first, samples_last };

/// One of the arrays that lie side by side in a row of features, or the model's input that takes it.
struct InputArray {
  std::string name = {};
  Shape shape = {};          ///< Of a sample.
  bool holds_bytes = false;  ///< Once it is an input: pixels, which --normalize auto divides by 255.
  // Only of an input.
  std::string input = {};
  Index index_limit = 0;      ///< Unless it is 0, the model takes whole numbers from 0 to below this.
  bool scales_bytes = false;  ///< The model does that itself.
};

/// What two sets must share to serve one model.
struct Schema {
  Index width = 0;
  bool holds_bytes = false;
  Index label_width = 0;             ///< 0 without labels.
  std::vector<std::string> columns;  ///< The features' names, if they have any.
  std::string label_column;
  Index label_position = -1;  ///< In a text file, how many features stand before the label.
  Shape nd_shape;  ///< Of a sample that has more than one, such as an image. Rows are read flat all the same.

  Shape label_nd_shape;  ///< The same for its labels.

  std::vector<std::string> label_columns = {};  ///< Of several named labels. Then label_column is their list.
  Categories categories = {};
  bool imputes = false;  ///< Whether features may be missing, which is read as NaN.
  bool has_weights = false;
  Orientation orientation = Orientation::fixed;
  Units units = {}, label_units = {};   ///< Of the columns as a file has them, before any encoding.
  bool skips_missing_labels = false;    ///< They are read as NaN.
  std::vector<InputArray> arrays = {};  ///< None where the features come from one.
  bool has_several_inputs = false;      ///< Those arrays are a model's inputs.

  /// `column "age"`, or without names "column 3", from 0.
  std::string describe_feature(Index index) const;
  Shape sample_shape() const { return nd_shape.empty() ? Shape{width} : nd_shape; }
  Shape label_shape() const { return label_nd_shape.empty() ? Shape{label_width} : label_nd_shape; }
};

using LabelNames = std::map<double, std::string>;

/// What the user should know about a data set.
struct Remarks {
  /// Those that it does not have yet.
  void add(const Remarks& more);

  std::vector<std::string> notes = {};  ///< What was decided.
  Warnings warnings = {};
};

/// For a TableInfo or a DataSummary.
template <class T>
std::string serialized(const T& value);
template <class T>
T deserialized(const std::string& bytes);

std::string arrays_to_json(const std::vector<InputArray>& arrays);
bool fill_row(const std::vector<InputArray>& arrays, Index width);
/// Throws unless they fill a row of this width.
std::vector<InputArray> arrays_from_json(const std::string& text, Index width);

struct TableInfo : Schema, Remarks {
  Index rows = 0;
  Index tokens = 0;            ///< Of a text, whose rows are pieces of it. Other tables have none.
  Index longest_document = 0;  ///< In inputs. It is 0 unless the table is a DocumentTable.
  /// Text labels are read as their indices. Those and an enumeration's values have names.
  bool has_text_labels = false;
  LabelNames label_names;
  std::string features_source;  ///< "train.h5:/x", for messages.
  std::string labels_source;

  bool has_test_split = false;            ///< Whether its source keeps a test set apart.
  std::string validation_split;           ///< Its name, if the source keeps one apart.
  std::vector<std::string> kept_columns;  ///< Those of --keep-columns.
  bool is_text = false;
  bool is_packed = false;
  TaskKind packed_task = TaskKind::automatic;  ///< What a packed file has recorded.
  bool is_sequential = false;                  ///< Whether a step back makes it start over.
  bool is_compressed = false;                  ///< Or lies otherwise in chunks that must be read whole.
  std::vector<std::string> files;              ///< The local ones that it comes from.
  std::vector<std::string> skipped;            ///< Notes on what its files hold, but is not read.

  Index feature_bytes() const { return width * (holds_bytes ? 1 : 4); }
};

/// An open data set, of which any rows can be read, by one thread at a time.
class Table : public TableInfo {
 public:
  virtual ~Table() = default;

  virtual void read_features(Range wanted, Destination to) = 0;
  /// As doubles, because HDF5 would read 1.7 as the integer 1 without a word.
  virtual void read_labels(Range wanted, double* to) = 0;
  /// Only if it has weights.
  virtual void read_weights(Range /*wanted*/, double* /*to*/) {}
  /// [rows, kept columns]
  virtual std::vector<std::string> read_kept(Range /*wanted*/) { return {}; }
  /// "train.h5:/y row 17".
  virtual std::string source_of(Index row, bool of_label);
  /// Closes its files until the next read, so that there may be any number of shards.
  virtual void close() {}
};

/// A table that is another one, but for what it overrides.
class TableView : public Table {
 public:
  explicit TableView(std::shared_ptr<Table> table) : inner_(std::move(table)) {
    static_cast<TableInfo&>(*this) = *inner_;
  }

  void read_features(Range wanted, Destination to) override { inner_->read_features(wanted, to); }
  void read_labels(Range wanted, double* to) override { inner_->read_labels(wanted, to); }
  void read_weights(Range wanted, double* to) override { inner_->read_weights(wanted, to); }
  std::vector<std::string> read_kept(Range wanted) override { return inner_->read_kept(wanted); }
  std::string source_of(Index row, bool of_label) override { return inner_->source_of(row, of_label); }
  void close() override { inner_->close(); }

 protected:
  std::shared_ptr<Table> inner_;
};

// Bad input that one file among several may be forgiven.
struct NoRows : Error {
  explicit NoRows(const Error& error) : Error(error) {}
};
struct NoLabels : Error {
  explicit NoLabels(const Error& error) : Error(error) {}
};

enum class Split { training, test, validation };

struct TableSource : SourceOptions {
  std::string path;
  Split split = Split::training;  ///< Which it prefers, where the source has both.
  /// Its features, labels and ignore were meant for another file, and need not fit.
  bool names_are_hints = false;
  /// Except those that the user gave for this very file.
  bool features_are_given = false;
  bool labels_are_given = false;
  bool ignore_is_given = false;
  bool with_labels = true;
  bool is_labelled_elsewhere = false;
  bool may_lack_labels = false;  ///< It is then opened without them.
  /// False for a file of labels. Its other columns are then kept, so that they can be compared.
  bool with_features = true;
  bool keeps_what_it_has = false;  ///< keep_columns need not fit.
  TaskKind task = TaskKind::automatic;
  TokenFormat tokens = {};         ///< For a language model.
  std::optional<Schema> expected;  ///< Of the training set, whose columns are looked up by name.
  bool in_any_order = false;     ///< Rows will be read in any order, so a sequential file is unpacked first.
  bool keeps_spellings = false;  ///< For a model that DataSpec::has_uncomposed_names().
  std::vector<InputArray> inputs = {};  ///< Those of a model from a file.

  bool skips_missing_labels() const {
    return missing_targets ? missing_targets == MissingTargets::skip
                           : expected && expected->skips_missing_labels;
  }
  bool imputes() const { return expected ? expected->imputes : missing == Missing::impute; }
  /// Only training is weighted. In another set, the weights are only no feature.
  bool reads_weights() const {
    return split == Split::training && (with_labels || is_labelled_elsewhere) && !sample_weights.empty();
  }
  /// The name or list of the labels, which training may have found out.
  std::string label_names() const {
    return !labels_are_given && expected && !expected->label_column.empty() ? expected->label_column : labels;
  }
  bool labels_are_a_hint() const { return names_are_hints && !labels_are_given; }
};

/// Of [rows, columns] cells.
std::vector<std::string> column_of(const std::vector<std::string>& cells, std::size_t column,
                                   std::size_t columns);

/// The values in a row of an array, after checking that its shape makes sense.
Index row_width(const Shape& shape, const std::string& source);

}  // namespace codistill
