#pragma once

#include "codistill/data/summary.hpp"

namespace codistill {

class NodeTable;

/// What a constant prediction achieves on some rows.
struct Baseline {
  std::optional<double> majority_share;
  /// Of a regression: R² is 1 less the sum of the squared errors times these. NaN if no target varies.
  std::vector<float> error_factors;
};

/// Collective. Empty for no rows.
Baseline baseline_of(const NodeTable& table, const RowSelection& rows, const DataSpec& spec);

}  // namespace codistill
