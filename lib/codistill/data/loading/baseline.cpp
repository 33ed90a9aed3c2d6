#include "codistill/data/loading/baseline.hpp"

#include <cmath>
#include <numeric>

#include "codistill/comm/sharing.hpp"
#include "codistill/data/loading/node_table.hpp"

namespace codistill {
namespace {

/// A field's R² is over all its values together, and any other the mean of its targets' own.
std::vector<float> error_factors_of(const LabelStatistics& found, const DataSpec& spec) {
  const bool is_field = !spec.schema.label_nd_shape.empty();
  const std::vector<double> moments =
      is_field ? pooled_moments({found.labels}, 1, 1, {found.label_counts}) : found.labels;
  const std::span<const double> squares = std::span(moments).last(moments.size() / 2);
  const auto varying = static_cast<double>(squares.size() - std::ranges::count(squares, 0.0));
  std::vector<float> factors;
  for (Index output = 0; output < spec.schema.label_width; ++output) {
    const double own = squares[is_field ? 0 : output] / std::pow(spec.targets.scale(output), 2);
    factors.push_back(varying == 0 ? NAN : own > 0 ? static_cast<float>(1 / own / varying) : 0);
  }
  return factors;
}

double majority_share_of(const LabelStatistics& found) {
  if (found.label_counts.empty())
    return std::ranges::max(found.labels) / std::reduce(found.labels.begin(), found.labels.end());
  double most = 0;
  for (std::size_t i = 0; i < found.labels.size(); ++i)
    most += std::max(found.labels[i], found.label_counts[i] - found.labels[i]);
  return most / std::reduce(found.label_counts.begin(), found.label_counts.end());
}

}  // namespace

Baseline baseline_of(const NodeTable& table, const RowSelection& rows, const DataSpec& spec) {
  const bool regresses = spec.task == TaskKind::regress;
  const std::string found = table.on_reader([&](const auto& opened) -> std::string {
    if (rows.empty()) return "";
    const LabelStatistics labels = measure_labels(*opened, rows, spec.label_form());
    return regresses ? pack(error_factors_of(labels, spec)) : pack(majority_share_of(labels));
  });
  if (found.empty()) return {};
  return regresses ? Baseline{{}, unpack<std::vector<float>>(found)} : Baseline{unpack<double>(found), {}};
}

}  // namespace codistill
