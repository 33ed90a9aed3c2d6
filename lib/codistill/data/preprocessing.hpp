#pragma once

#include "codistill/data/table.hpp"

namespace codistill {

/// How training has learnt to turn a table's columns into a model's features. Without a width, they are the
/// same.
struct FeatureEncoding {
  /// Where one of the model's features comes from.
  struct Feature {
    enum Kind { number, category, is_missing };
    Kind kind;
    Index column;
    Index category_number = 0;
  };

  explicit operator bool() const { return width > 0; }
  std::vector<Feature> features() const;
  /// The schema of the model's features from that of the table, and back.
  Schema encoded(Schema table) const;
  Schema decoded(Schema model) const;
  bool is_valid() const;

  Index width = 0;
  std::vector<std::string> columns;
  /// Each value that training saw becomes a feature. The empty name stands for a missing value.
  Categories categories;
  std::vector<float> means;  ///< For each column, if missing values are imputed.
  std::vector<Index>
      flagged;  ///< The columns that are followed by a feature that is 1 where they are missing.
};

/// A regression is trained on (target - offset) / scale. Without any, on its targets as they are.
struct TargetScaling {
  explicit operator bool() const { return !scales.empty(); }
  double offset(Index output) const {
    return offsets.empty() ? 0 : offsets[output / stride % offsets.size()];
  }
  double scale(Index output) const { return scales.empty() ? 1 : scales[output / stride % scales.size()]; }
  bool is_valid() const;

  std::vector<double> offsets, scales;  ///< For each target, or each channel of a field.
  Index stride = 1;                     ///< So many neighbouring outputs belong to one channel.
};

/// The table as the model sees it. With `warns`, it looks for categories that training never saw.
std::shared_ptr<Table> encoded_table(std::shared_ptr<Table> table, const FeatureEncoding& encoding,
                                     bool warns);

/// What some rows of a table hold, from which an encoding is made.
struct ColumnStatistics {
  void add(const ColumnStatistics& other);

  std::vector<double> sums, counts;  ///< Of each column's values that are not missing.
  double rows = 0;
  Categories categories;
};

class RowSelection;
/// It lists the categories that at least `min_rows` of those rows have.
ColumnStatistics measure_columns(Table& table, const RowSelection& rows,
                                 const std::vector<Index>& categorical, Index min_rows = 1);

}  // namespace codistill
