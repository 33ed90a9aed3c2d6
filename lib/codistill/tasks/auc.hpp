#pragma once

#include <optional>

#include "codistill/comm/group.hpp"

namespace codistill {

/// The exact area under the ROC curve of each class against the rest.
///
/// The scores of the positives go to all ranks. They then count, for their own rows, how the negatives rank
/// among those. Where these are too many to keep, the rows must come a second time.
class Auc {
 public:
  enum Truth : std::int8_t { negative, positive, unknown };
  /// Both are [..., classes, stride].
  struct Scores {
    std::vector<float> values;
    std::vector<Truth> truths;
  };

  Auc(Group ranks, Index classes, Index stride = 1);

  /// Collective, like the two below.
  void add(const Scores& scores);
  /// Ends the first pass.
  bool needs_second_pass();
  /// Nothing for a class without positives or without negatives, and for all above 2^26 positives.
  std::vector<std::optional<double>> of_each_class();
  void add_again(const Scores& scores);

 private:
  Group ranks_;
  Index classes_, stride_;
  Index all_positives_ = 0;
  std::vector<std::vector<float>> positives_;  ///< By class. Sorted after the first pass.
  std::vector<Index> negatives_;
  std::vector<Index> half_pairs_;  ///< Two for each pair in the right order, and one for a tie.
  bool keeps_rows_ = true;
  Scores kept_;
};

}  // namespace codistill
