#pragma once

#include "codistill/data/data_spec.hpp"
#include "codistill/data/label_statistics.hpp"

namespace codistill {

/// All that leaves a team of its training set. The teams exchange it three times, since each part depends on
/// what they have agreed from the one before.
struct DataSummary : Remarks, LabelStatistics {
  /// The first part.
  static DataSummary outline_of(const TableInfo& table);

  Schema schema;   ///< Its categories have no names.
  Index rows = 0;  ///< In the second part, those that it trains on.
  bool has_test_split = false, has_validation_split = false;
  // From summarize().
  FeatureRange range;
  ColumnStatistics columns;  ///< Only of a set that needs an encoding.
  TaskKind task = TaskKind::automatic;
  ClassList classes;
  bool has_tags = false;
  // From reading the encoded rows, if they are standardised.
  std::vector<double> moments;
};

struct SummaryRequest {
  RowSelection rows = RowSelection();                  ///< Those that are not held out.
  std::optional<std::vector<Index>> categorical = {};  ///< Nothing if the features need no encoding.
  bool with_labels = true;
  TaskKind task = TaskKind::automatic;
  /// With the axes that the labels would have as classes.
  DataSpec of_classes = {};
  bool need_classes = false;  ///< As in LabelAxes.
  /// Unless it is 0, the summary goes to other teams. It then quotes no cell, and names only the categories
  /// and classes that so many rows have.
  Index share_min_rows = 0;
  std::string_view language_model = {};  ///< The --model to suggest where the data looks like tokens.
};

/// From the sets' outlines: the columns of `joint` that are categorical in any. It imputes if any does.
/// Nothing if no set needs an encoding. `others` names the sets in an error.
std::optional<std::vector<Index>> encoded_columns(std::span<const DataSummary> outlines, Schema& joint,
                                                  const std::string& others);

DataSummary summarize(Table& table, const SummaryRequest& request, const DataOptions& options);

}  // namespace codistill
