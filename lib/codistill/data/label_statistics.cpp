#include "codistill/data/label_statistics.hpp"

#include <cmath>

#include "codistill/compute/batch.hpp"
#include "codistill/data/labels.hpp"
#include "codistill/data/normalization.hpp"

namespace codistill {
namespace {

/// add(the labels of one of the rows), after they have been encoded.
template <class T, class Add>
void for_each_encoded_row(Table& table, const RowSelection& rows, const LabelForm& form, Add add) {
  const Index width = form.encoded_width(table), most = divide_up(1 << 16, width);
  LabelCoder coder(table, form);
  std::vector<T> encoded(most * width);
  scan_labels(table, [&](Range all, std::span<const double> labels) {
    for (const Range some : all.blocks(most)) {
      coder.encode(
          some, labels.subspan((some.first - all.first) * table.label_width, some.count * table.label_width),
          encoded.data());
      for (Index r = 0; r < some.count; ++r) {
        if (rows.contains(some.first + r)) add(std::span<const T>(encoded).subspan(r * width, width));
      }
    }
  });
}

LabelStatistics count_occurrences(Table& table, const RowSelection& rows, const LabelForm& form) {
  LabelStatistics found{std::vector<double>(form.classes.size())};
  for_each_encoded_row<std::int32_t>(table, rows, form, [&](std::span<const std::int32_t> codes) {
    for (const std::int32_t code : codes) {
      if (code == kNoTarget) {
        found.has_ignored_labels = true;
      } else {
        ++found.labels[code];
      }
    }
  });
  return found;
}

LabelStatistics count_ones(Table& table, const RowSelection& rows, const LabelForm& form) {
  const Index labels = form.classes.size();
  LabelStatistics found{std::vector<double>(labels), std::vector<double>(labels)};
  for_each_encoded_row<float>(table, rows, form, [&](std::span<const float> targets) {
    for (Index i = 0; i < std::ssize(targets); ++i) {
      found.has_ignored_labels = found.has_ignored_labels || std::isnan(targets[i]);
      found.labels[i / form.stride % labels] += targets[i] >= 0.5F ? 1 : 0;
      found.label_counts[i / form.stride % labels] += std::isnan(targets[i]) ? 0 : 1;
    }
  });
  return found;
}

LabelStatistics measure_targets(Table& table, const RowSelection& rows, Index share_min_rows) {
  Moments moments(table.label_width, share_min_rows);
  scan_labels(table, [&](Range some, std::span<const double> labels) {
    for (Index r = 0; r < some.count; ++r) {
      const std::span<const double> row = labels.subspan(r * table.label_width, table.label_width);
      if (!rows.contains(some.first + r)) continue;
      const bool is_whole = moments.counts.empty() &&
                            std::ranges::none_of(row, [](double target) { return std::isnan(target); });
      is_whole ? moments.add(row.data()) : moments.add_present(row.data());
    }
  });
  std::vector<double> counts = moments.counts;
  const bool has_gaps = !counts.empty();
  return {std::move(moments).shared(), std::move(counts), has_gaps};
}

}  // namespace

LabelStatistics measure_labels(Table& table, const RowSelection& rows, const LabelForm& form,
                               Index share_min_rows) {
  LabelStatistics found = form.task == TaskKind::classify      ? count_occurrences(table, rows, form)
                          : form.task == TaskKind::multi_label ? count_ones(table, rows, form)
                                                               : measure_targets(table, rows, share_min_rows);
  if (found.has_ignored_labels &&
      std::ranges::max(form.task == TaskKind::classify ? found.labels : found.label_counts) == 0)
    throw no_label_counts(table);
  return found;
}

}  // namespace codistill
