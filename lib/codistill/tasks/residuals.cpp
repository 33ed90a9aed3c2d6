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
    if (other.rows == 0) return;
    const double shift = other.target_mean - target_mean;
    const double weight = other.rows / (rows + other.rows);
    target_squares += other.target_squares + shift * shift * rows * weight;
    target_mean += shift * weight;
    squared_errors += other.squared_errors;
    absolute_errors += other.absolute_errors;
    rows += other.rows;
  }

  ErrorSums unscaled(double scale, double offset) const {
    return {rows, squared_errors * scale * scale, absolute_errors * scale, target_mean * scale + offset,
            target_squares * scale * scale};
  }

  Fit fit() const {
    return {squared_errors / rows, absolute_errors / rows,
            target_squares > 0 ? std::optional(1 - squared_errors / target_squares) : std::nullopt};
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
        if (std::isnan(target)) continue;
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
    std::vector<std::vector<std::string>> rows{{"output", "RMSE", "MAE", "R2"}};
    Json of_outputs;
    ErrorSums together;
    double r2_sum = 0, varying = 0;
    const std::vector<std::string>& names = spec_.schema.label_columns;
    for (Index output = 0; output < std::ssize(totals_); ++output) {
      const ErrorSums sums =
          totals_[output].unscaled(spec_.targets.scale(output), spec_.targets.offset(output));
      together.merge(sums);
      if (!lists_each_) continue;
      const Fit fit = sums.fit();
      r2_sum += fit.r2.value_or(0);
      varying += fit.r2 ? 1 : 0;
      rows.push_back(fit.cells(names.empty() ? std::to_string(output) : names[output]));
      of_outputs.push_back(fit.fields());
      if (!names.empty()) of_outputs.back()["name"] = names[output];
    }
    // A field is one quantity, but listed targets may each have units of their own.
    Fit all = together.fit();
    if (lists_each_) all.r2 = varying > 0 ? std::optional(r2_sum / varying) : std::nullopt;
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
