#include "codistill/data/summary.hpp"

#include <set>
#include <utility>

#include "codistill/core/text.hpp"
#include "codistill/data/formats/combining.hpp"
#include "codistill/data/formats/usual_names.hpp"
#include "codistill/data/labels.hpp"
#include "codistill/data/row_list.hpp"
#include "codistill/data/value_range.hpp"

namespace codistill {
namespace {

void object_to_columns(const Table& table, std::optional<Index> narrow, const DataOptions& options,
                       Warnings& warnings) {
  const auto source_of = [&](Index column) {
    return fmt::format("{} of {}", table.describe_feature(column), table.features_source);
  };
  if (narrow) warnings.push_back(objection_to_rounding(source_of(*narrow)));
  for (Index column = 0; column < std::ssize(table.columns) && options.features.empty(); ++column) {
    const std::string& name = table.columns[column];
    if (lower_case(name) == "id" || lower_case(name) == "index") {
      warnings.emplace_back(
          fmt::format("{} seems to name the rows, but is read as a feature. Drop it with --ignore {}.",
                      source_of(column), excerpt(name)),
          Objection::ids);
    } else if (is_named_as_weights(name) && !table.has_weights) {
      warnings.emplace_back(
          fmt::format("{} is read as a feature. If it holds the rows' weights, pass --sample-weights {}.",
                      source_of(column), excerpt(name)),
          Objection::weights);
    }
  }
}

/// Messages have cells and names in quotes. Only the names stay.
void remove_cells(std::string& message, const TableInfo& table) {
  for (std::size_t start = 0; (start = message.find('"', start)) != std::string::npos;) {
    const auto is_here = [&](const std::string& name) {
      return message.compare(start, excerpt(name).size(), excerpt(name)) == 0;
    };
    if (const auto column = std::ranges::find_if(table.columns, is_here); column != table.columns.end()) {
      start += excerpt(*column).size();
    } else {
      // A cell may hold quotes itself, so everything up to the last one goes.
      message.replace(start, message.rfind('"') + 1 - start, "(withheld)");
    }
  }
}

/// The numbers below 100 only count classes, and say nothing of a row.
void withhold_rare_classes(DataSummary& summary, const std::vector<double>& counts, Index min_rows) {
  const ClassList all = std::exchange(summary.classes, {});
  const std::vector<double> in_training = std::exchange(summary.labels, {});
  for (Index i = 0; i < all.size(); ++i) {
    const Index number = parse_number<Index>(all.names[i]).value_or(-1);
    if (counts[i] < static_cast<double>(min_rows) && (number < 0 || number >= 100)) continue;
    summary.classes.names.push_back(all.names[i]);
    if (!all.values.empty()) summary.classes.values.push_back(all.values[i]);
    summary.labels.push_back(in_training[i]);
  }
}

void summarize_labels(Table& table, const SummaryRequest& request, const DataOptions& options,
                      DataSummary& summary) {
  const TaskKind asked = request.task == TaskKind::automatic && table.packed_task == TaskKind::regress
                             ? TaskKind::regress
                             : request.task;
  summary.task = asked == TaskKind::automatic ? infer_task(table) : asked;
  const bool by_position = request.has_class_per_position;
  if (summary.task == TaskKind::classify) {
    summary.classes = options.classes.empty() ? find_classes(table, asked != TaskKind::automatic, by_position)
                                              : ClassList::declared(options.classes);
  } else {
    require_quantities(table);
    if (asked == TaskKind::automatic) refuse_likely_classes(table, request.language_model);
  }
  summary.labels = measure_labels(table, request.rows, summary.classes, by_position, request.share_min_rows);
  if (request.share_min_rows > 1 && !summary.classes.empty() && options.classes.empty())
    withhold_rare_classes(summary,
                          measure_labels(table, RowSelection(table.rows), summary.classes, by_position),
                          request.share_min_rows);
}

}  // namespace

DataSummary DataSummary::outline_of(const TableInfo& table) {
  DataSummary outline{{}, table, table.rows, table.has_test_split, !table.validation_split.empty()};
  for (auto& [column, names] : outline.schema.categories) names.clear();
  return outline;
}

std::optional<std::vector<Index>> encoded_columns(std::span<const DataSummary> outlines, Schema& joint,
                                                  const std::string& others) {
  std::set<Index> columns;
  bool has_gaps = false;
  for (const DataSummary& outline : outlines) {
    const Schema& set = outline.schema;
    const bool is_named = !set.columns.empty() && !joint.columns.empty();
    const std::vector<Index> order =
        is_named ? match_columns(set.columns, joint.columns, others) : all_rows(joint.width);
    for (Index index = 0; index < std::ssize(order); ++index) {
      if (set.categories.contains(order[index])) columns.insert(index);
    }
    joint.imputes = joint.imputes || set.imputes;
    has_gaps = has_gaps || (set.imputes && !set.holds_bytes);  // Bytes cannot be missing.
  }
  if (columns.empty() && !has_gaps) return std::nullopt;
  return std::vector(columns.begin(), columns.end());
}

DataSummary summarize(Table& table, const SummaryRequest& request, const DataOptions& options) {
  DataSummary summary{table};
  summary.task = request.task;
  if (request.task != TaskKind::language_model) {
    if (request.categorical)
      summary.columns = measure_columns(table, request.rows, *request.categorical,
                                        std::max<Index>(request.share_min_rows, 1));
    if (request.with_labels) summarize_labels(table, request, options, summary);
    std::optional<Index> narrow;
    summary.range = FeatureRange::of(table, &narrow);
    object_to_columns(table, narrow, options, summary.warnings);
  }
  if (request.share_min_rows == 0) return summary;
  for (std::string& note : summary.notes) remove_cells(note, table);
  for (Warning& warning : summary.warnings) remove_cells(warning.text, table);
  return summary;
}

std::vector<double> measure_labels(Table& table, const RowSelection& rows, const ClassList& classes,
                                   bool by_position, Index share_min_rows) {
  const Index positions = by_position ? table.label_width : 1;
  std::vector<double> counts(classes.size());
  Moments moments(classes.empty() ? table.label_width : 0, share_min_rows);
  LabelCoder coder(table, classes, by_position);
  std::vector<std::int32_t> codes;
  scan_labels(table, [&](Range some, std::span<const double> labels) {
    codes.resize(counts.empty() ? 0 : some.count * positions);
    if (!counts.empty()) coder.encode(some, labels, codes.data());
    for (Index r = 0; r < some.count; ++r) {
      if (!rows.contains(some.first + r)) continue;
      if (counts.empty()) moments.add(&labels[r * table.label_width]);
      for (Index i = 0; !counts.empty() && i < positions; ++i) ++counts[codes[r * positions + i]];
    }
  });
  return counts.empty() ? std::move(moments).shared() : counts;
}

}  // namespace codistill
