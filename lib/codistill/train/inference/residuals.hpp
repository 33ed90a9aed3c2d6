#pragma once

#include "codistill/train/inference/inference.hpp"

namespace codistill {

/// A regression's errors, for each output. Blocks of rows are merged in their order, so the figures are the
/// same bits on any number of ranks.
class Residuals {
 public:
  explicit Residuals(const Inference& inference) : inference_(inference), totals_(inference.outputs()) {}

  /// Collective.
  void add(const Answers& answers);
  /// Adds RMSE, MAE and R², over all outputs and for each.
  void conclude(Json& document, std::string& text) const;

 private:
  struct Sums {
    double rows = 0;
    double squared_errors = 0;
    double absolute_errors = 0;
    double target_mean = 0;
    double target_squares = 0;  ///< About the mean.

    void merge(const Sums& other);
  };

  const Inference& inference_;
  std::vector<Sums> totals_;
};

}  // namespace codistill
