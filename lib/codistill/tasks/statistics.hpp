#pragma once

#include <memory>

#include "codistill/comm/group.hpp"
#include "codistill/core/json.hpp"
#include "codistill/data/classes.hpp"
#include "codistill/data/data_spec.hpp"

namespace codistill {

/// A model's predictions for consecutive rows, on the host.
struct Predictions {
  Range rows;
  Index batch_size = 1;       ///< The batches' boundaries do not depend on the number of ranks.
  std::vector<float> values;  ///< [rows, prediction_size]
  std::vector<std::int32_t> choices;
  // Only where the rows have labels.
  std::vector<std::int32_t> classes;
  std::vector<float> targets;
  bool is_by_document = false;       ///< Each row has one value: the sum over its tokens.
  std::vector<double> batch_losses;  ///< [batches, 2]: the sum over each, and what its mean is over.
};

/// A task's figures for `eval`. They are the same bits on any number of ranks. All functions are collective.
class Statistics {
 public:
  virtual ~Statistics() = default;
  /// The ranks give consecutive rows, in their order.
  virtual void add(const Predictions& predictions) = 0;
  /// Asked once all rows have come. If so, they all come again.
  virtual bool needs_second_pass() { return false; }
  virtual void add_again(const Predictions& /*predictions*/) {}
  virtual void report(Json& document, std::string& text) = 0;
};

/// The accuracy, the AUC, each class's precision and recall, and the confusion matrix. Labels at each
/// position are `dense`, and add IoU and Dice.
std::unique_ptr<Statistics> make_confusion_matrix(const Group& ranks, const DataSpec& spec, bool is_dense);
/// Accuracy, F1 and AUC of independent labels, which are [..., labels, stride].
std::unique_ptr<Statistics> make_label_scores(const Group& ranks, const ClassList& labels, Index stride,
                                              bool is_dense);
/// RMSE, MAE and R² in the data's units, over all outputs and, unless those are a field, for each.
std::unique_ptr<Statistics> make_residuals(const Group& ranks, const DataSpec& spec);

}  // namespace codistill
