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
  // Every tag counts in the same rows.
  if (summary.has_tags) summary.label_counts.resize(summary.labels.size());
}

/// Where neither the user nor the file has said it.
TaskKind choose_task(Table& table, const SummaryRequest& request, const DataOptions& options) {
  const DataSpec& form = request.of_classes;
  const bool is_binary = loss_named(options.loss) == TaskLoss::bce;
  if (form.has_class_per_position() && look_like_masks(table, form.ignore_index))
    return is_binary && form.label_axis != ClassAxis::none ? TaskKind::multi_label : TaskKind::classify;
  if (is_binary && table.label_width > 1) return TaskKind::multi_label;
  const TaskKind task = infer_task(table);
  if (task != TaskKind::regress) return task;
  if (!is_binary) refuse_likely_classes(table, form.ignore_index, request.language_model);
  return is_binary ? TaskKind::multi_label : task;
}

void summarize_labels(Table& table, const SummaryRequest& request, const DataOptions& options,
                      DataSummary& summary) {
  const bool takes_packed =
      table.packed_task == TaskKind::multi_label ||
      (table.packed_task == TaskKind::regress && loss_named(options.loss) != TaskLoss::bce);
  const TaskKind asked = request.task != TaskKind::automatic ? request.task
                         : request.need_classes              ? TaskKind::classify
                         : takes_packed                      ? table.packed_task
                                                             : TaskKind::automatic;
  DataSpec spec = request.of_classes;
  spec.schema = table;
  spec.take_task(summary.task = asked == TaskKind::automatic ? choose_task(table, request, options) : asked);
  spec.has_tags = summary.has_tags =
      spec.task == TaskKind::multi_label && holds_tags(table, spec.ignore_index);
  LabelForm form = spec.label_form();
  if (spec.task == TaskKind::regress) {
    require_quantities(table);
  } else if (!options.classes.empty()) {
    form.classes = ClassList::declared(options.classes, spec.task == TaskKind::classify ? 2 : 1);
    if (spec.task == TaskKind::multi_label && !form.has_tags) form.classes.values.clear();
  } else {
    form.classes = spec.task == TaskKind::classify ? find_classes(table, asked != TaskKind::automatic, form)
                                                   : find_labels(table, form);
  }
  if (spec.task == TaskKind::multi_label && !form.has_tags && form.classes.size() != form.channels)
    throw bad_input("--classes has {}, but {} has {}.", counted(form.classes.size(), "name"),
                    table.labels_source, counted(form.channels, "label"));
  summary.classes = form.classes;
  static_cast<LabelStatistics&>(summary) = measure_labels(table, request.rows, form, request.share_min_rows);
  if (request.share_min_rows > 1 && (spec.task == TaskKind::classify || form.has_tags) &&
      options.classes.empty())
    withhold_rare_classes(summary, measure_labels(table, RowSelection(table.rows), form).labels,
                          request.share_min_rows);
}

}  // namespace

DataSummary DataSummary::outline_of(const TableInfo& table) {
  DataSummary outline{{}, {}, table, table.rows, table.has_test_split, !table.validation_split.empty()};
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

}  // namespace codistill
