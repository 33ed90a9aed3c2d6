#pragma once

#include <functional>
#include <string>
#include <vector>

#include "codistill/data/formats/array.hpp"

namespace codistill {

/// What the name of a dataset or a file says, as "X_train", "test/images" and "part-03.h5" do.
struct NameSense {
  enum NamedSplit { unsaid, training, validation, test };
  enum Role { other, features, labels };

  explicit NameSense(const std::string& path);

  NamedSplit split = unsaid;
  Role role = other;
  std::string stem;  ///< Its words, without the one that names the split.
};

/// A column of a table in a file of arrays.
struct Variable {
  std::string name;
  std::function<std::unique_ptr<Array>()> open;
  bool is_index = false;  ///< Or a coordinate. It is read only where it is named.
};

/// A compound dataset, a table of pandas, or a group with a dataset for each variable.
struct Frame {
  std::string name;
  std::function<std::vector<Variable>()> variables;
};

/// The arrays of an HDF5 file, of an .npz file or of a folder of .npy files.
struct ArrayCatalog {
  std::string source_name;
  std::function<bool(const std::string&)> has;
  std::function<std::vector<std::string>()> names;
  std::function<std::string(const std::string&)> describe;
  std::function<std::unique_ptr<Array>(const std::string&)> open;
  /// Those that no usual name may choose.
  std::function<bool(const std::string&)> is_coordinate = [](const std::string&) { return false; };
  /// Those that `names` lacks, since they are no plain arrays.
  std::function<std::vector<Frame>()> frames = [] { return std::vector<Frame>(); };
  /// In HDF5, x, y and the user's names have always meant themselves, also for the test set.
  bool keeps_names = false;
};

/// The names of arrays.
struct ArrayChoice {
  std::vector<std::string> features;
  std::vector<std::string> labels;  ///< Empty if there are none, and none are needed.
  std::vector<std::string> weights = {}, kept = {};
  bool has_test_split = false;
  std::string validation_split = {};
  std::string skipped = {};  ///< The test split's features, where those were wanted and not chosen.
  std::vector<std::string> of_other_splits = {};
};

/// By the source's names, or else by the usual ones.
ArrayChoice choose_arrays(const ArrayCatalog& catalog, const TableSource& source);

/// The chosen arrays, or else the named columns that the catalog holds.
std::unique_ptr<Table> table_of_catalog(const ArrayCatalog& catalog, const TableSource& source);

/// Chooses among them as among the columns of a CSV file.
std::unique_ptr<Table> table_of_variables(const std::vector<Variable>& variables,
                                          const std::string& source_name, const TableSource& source);

/// Such as sample_weight or fnlwgt.
bool is_named_as_weights(const std::string& name);

/// The splits that can stand for the wanted one, the best first.
std::vector<NameSense::NamedSplit> splits_for(Split split);

}  // namespace codistill
