#include "codistill/data/loading/baseline.hpp"

#include <cmath>
#include <numeric>

#include "codistill/comm/sharing.hpp"
#include "codistill/data/loading/node_table.hpp"

namespace codistill {

Baseline baseline_of(const NodeTable& table, const RowSelection& rows, const DataSpec& spec) {
  const auto found = unpack<std::vector<double>>(table.on_reader([&](const auto& opened) {
    return rows.empty() ? ""
                        : pack(measure_labels(*opened, rows, spec.classes, spec.has_class_per_position()));
  }));
  if (found.empty()) return {};
  if (spec.task == TaskKind::classify)
    return {std::ranges::max(found) / std::reduce(found.begin(), found.end()), {}};
  const std::span<const double> squares = std::span(found).last(found.size() / 2);
  const auto varying = static_cast<double>(squares.size() - std::ranges::count(squares, 0.0));
  Baseline baseline;
  for (Index output = 0; output < std::ssize(squares); ++output) {
    const double variance = squares[output] / found[0] / std::pow(spec.targets.scale(output), 2);
    baseline.error_factors.push_back(varying == 0   ? NAN
                                     : variance > 0 ? static_cast<float>(1 / variance / varying)
                                                    : 0);
  }
  return baseline;
}

}  // namespace codistill
