#pragma once

#include "codistill/data/label_form.hpp"
#include "codistill/data/sampler.hpp"

namespace codistill {

/// What the labels of some rows hold.
struct LabelStatistics {
  /// How often each class occurs, how often each label of a multi-label task is 1, or the Moments of targets.
  std::vector<double> labels = {};
  /// How often each of those labels or targets counts. Empty for classes, and for targets that all count.
  std::vector<double> label_counts = {};
  bool has_ignored_labels = false;
};

/// Throws if there are rows, but none of their labels counts.
LabelStatistics measure_labels(Table& table, const RowSelection& rows, const LabelForm& form,
                               Index share_min_rows = 0);

}  // namespace codistill
