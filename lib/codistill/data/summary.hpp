#pragma once

#include "codistill/data/data_spec.hpp"
#include "codistill/data/sampler.hpp"

namespace codistill {

/// The names, shapes and units of a table, without any of its values.
TableInfo outline_of(TableInfo table);

/// What fit() needs to know of one training set. With its outline, this is all of it that leaves its team
/// before the rows are read.
struct DataSummary {
  std::string serialized() const;
  static DataSummary from_serialized(const std::string& bytes);

  FeatureRange range;
  ColumnStatistics columns;  ///< Only of a set that needs an encoding.
  TaskKind task = TaskKind::automatic;
  ClassList classes;
  std::vector<double> labels;  ///< How often each of those occurs, or the Moments of the targets.
  std::vector<std::string> notes;
  Warnings warnings;
};

struct SummaryRequest {
  RowSelection rows = RowSelection();                  ///< Those that are not held out.
  std::optional<std::vector<Index>> categorical = {};  ///< Nothing if the features need no encoding.
  bool with_labels = true;
  TaskKind task = TaskKind::automatic;
  bool has_class_per_position = false;
  /// Unless it is 0, the summary goes to other teams. It then quotes no cell, and names only the categories
  /// and classes that so many rows have.
  Index share_min_rows = 0;
  std::string_view language_model = {};  ///< The --model to suggest where the data looks like tokens.
};

DataSummary summarize(Table& table, const SummaryRequest& request, const DataOptions& options);

/// How often each of the classes occurs in the rows, or without any, the Moments of the targets.
std::vector<double> measure_labels(Table& table, const RowSelection& rows, const ClassList& classes,
                                   bool by_position);

}  // namespace codistill
