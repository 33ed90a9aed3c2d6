#include <cmath>

#include "codistill/comm/sharing.hpp"
#include "codistill/core/text.hpp"
#include "codistill/tasks/statistics.hpp"

namespace codistill {
namespace {

struct Fit {
  double mean_square = 0;
  double mean_absolute = 0;
  std::optional<double> r2;  ///< None where the target never varies.

  Json fields() const {
    return {{"rmse", std::sqrt(mean_square)}, {"mae", mean_absolute}, {"r2", or_null(r2)}};
  }
  std::vector<std::string> cells(const std::string& name) const {
    return {name, fmt::format("{:#.4g}", std::sqrt(mean_square)), fmt::format("{:#.4g}", mean_absolute),
            r2 ? fmt::format("{:.4f}", *r2) : "-"};
  }
};

struct ErrorSums {
  double rows = 0;
  double squared_errors = 0;
  double absolute_errors = 0;
  double target_mean = 0;
  double target_squares = 0;  ///< About the mean.

  // Chan's update, which stays exact where the targets are large and vary little.
  void merge(const ErrorSums& other) {
    const double shift = other.target_mean - target_mean;
    const double weight = other.rows / (rows + other.rows);
    target_squares += other.target_squares + shift * shift * rows * weight;
    target_mean += shift * weight;
    squared_errors += other.squared_errors;
    absolute_errors += other.absolute_errors;
    rows += other.rows;
  }
};

/// Batches are merged in their order, whichever ranks computed them.
class Residuals final : public Statistics {
 public:
  Residuals(Group ranks, const DataSpec& spec)
      : ranks_(std::move(ranks)),
        spec_(spec),
        totals_(spec.schema.label_width),
        lists_each_(spec.schema.label_nd_shape.empty()) {}

  void add(const Predictions& predictions) override {
    const Index width = std::ssize(totals_);
    std::vector<ErrorSums> of_batches(divide_up(predictions.rows.count, predictions.batch_size) * width);
    for (Index row = 0; row < predictions.rows.count; ++row) {
      for (Index output = 0; output < width; ++output) {
        const double target = predictions.targets[row * width + output];
        const double error = predictions.values[row * width + output] - target;
        of_batches[row / predictions.batch_size * width + output].merge(
            {1, error * error, std::abs(error), target});
      }
    }
    for (const auto& of_rank : all_gather_value(ranks_, of_batches)) {
      for (Index i = 0; i < std::ssize(of_rank); ++i) totals_[i % width].merge(of_rank[i]);
    }
  }

  void report(Json& document, std::string& text) override {
    const auto outputs = static_cast<double>(totals_.size());
    std::vector<std::vector<std::string>> rows{{"output", "RMSE", "MAE", "R2"}};
    Json of_outputs;
    Fit all;
    double varying = 0;
    const std::vector<std::string>& names = spec_.schema.label_columns;
    for (Index output = 0; const ErrorSums& sums : totals_) {
      const double scale = spec_.targets.scale(output++);
      Fit fit{sums.squared_errors / sums.rows * scale * scale, sums.absolute_errors / sums.rows * scale};
      if (sums.target_squares > 0) {
        fit.r2 = 1 - sums.squared_errors / sums.target_squares;
        all.r2 = all.r2.value_or(0) + *fit.r2;
        ++varying;
      }
      all.mean_square += fit.mean_square / outputs;
      all.mean_absolute += fit.mean_absolute / outputs;
      if (!lists_each_) continue;
      rows.push_back(fit.cells(names.empty() ? std::to_string(output - 1) : names[output - 1]));
      of_outputs.push_back(fit.fields());
      if (!names.empty()) of_outputs.back()["name"] = names[output - 1];
    }
    if (all.r2) *all.r2 /= varying;
    document.update(all.fields());
    if (lists_each_) document["outputs"] = of_outputs;
    const std::vector<std::string> cells = all.cells("");
    text += fmt::format(", RMSE {}, MAE {}, R2 {}", cells[1], cells[2], cells[3]);
    if (of_outputs.size() > 1) text += "\n\n" + format_table(rows);
  }

 private:
  Group ranks_;
  const DataSpec& spec_;
  std::vector<ErrorSums> totals_;  ///< Of each output.
  bool lists_each_;
};

}  // namespace

std::unique_ptr<Statistics> make_residuals(const Group& ranks, const DataSpec& spec) {
  return std::make_unique<Residuals>(ranks, spec);
}

}  // namespace codistill
