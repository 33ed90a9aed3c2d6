#include "codistill/core/text.hpp"
#include "codistill/data/find_layout.hpp"
#include "codistill/data/fit.hpp"
#include "codistill/data/spellings.hpp"

namespace codistill {
namespace {

/// Beside other gaps and other texts, "NA" is a category. Otherwise it is the gaps.
void decide_on_na(std::vector<std::string>& names) {
  const auto is_text = [](const std::string& name) {
    return !name.empty() && !may_mean_missing(name) && !parse_number<double>(name);
  };
  const bool has_gaps = !names.empty() && names.front().empty();
  if (has_gaps && std::ranges::any_of(names, is_text)) return;
  if (std::erase_if(names, may_mean_missing) > 0 && !has_gaps) names.insert(names.begin(), "");
}

void describe_encoding(const FeatureEncoding& encoding, const Schema& table, const ColumnStatistics& found,
                       DataFit& data) {
  std::vector<std::string> categorical, imputed, empty;
  const auto name_of = [&](Index column) {
    return table.columns.empty() ? fmt::format("feature {} of {}", column + 1, table.width)
                                 : excerpt(table.columns[column]);
  };
  for (Index column = 0; column < encoding.width; ++column) {
    const auto missing = static_cast<Index>(found.rows - found.counts[column]);
    if (encoding.categories.contains(column)) {
      categorical.push_back(
          fmt::format("{} ({} values)", name_of(column), encoding.categories.at(column).size()));
      if (const auto alike = find_look_alikes(encoding.categories.at(column))) {
        data.warnings.push_back(fmt::format("{} and {} in {} look alike, but are two categories.",
                                            excerpt(alike->first), excerpt(alike->second), name_of(column)));
      }
    } else if (missing > 0) {
      imputed.push_back(fmt::format("{} ({})", name_of(column), counted(missing, "row")));
    }
    if (found.counts[column] == 0) empty.push_back(name_of(column));
  }
  if (!categorical.empty())
    data.notes.push_back(fmt::format("Encoded one-hot: {}.", format_list(categorical, 8)));
  if (!imputed.empty())
    data.notes.push_back(fmt::format("Filled in with the training mean: {}.", format_list(imputed, 8)));
  if (!empty.empty() && table.nd_shape.empty())
    data.warnings.push_back(fmt::format("no training row has a value in {}.", format_list(empty, 5)));
}

void fit_encoding(const TableInfo& outline, std::span<const DataSummary> sets, bool keeps_shape,
                  DataFit& data) {
  ColumnStatistics found;
  for (const DataSummary& set : sets) found.add(set.columns);
  if (found.counts.empty()) return;
  if (!found.categories.empty() && keeps_shape) {
    throw bad_input(
        "{} of {} is categorical, but its one-hot encoding has no place in the samples of this model. Use "
        "the default --model, which takes plain rows.",
        outline.describe_feature(found.categories.begin()->first), outline.features_source);
  }
  for (auto& [column, names] : found.categories) {
    decide_on_na(names);
    if (!names.empty()) continue;
    throw bad_input(
        "no team has --share-min-rows rows of any category in {}. Lower that, or drop the column with "
        "--ignore.",
        outline.describe_feature(column));
  }
  FeatureEncoding& encoding = data.spec.features = {outline.width, outline.columns, found.categories, {}, {}};
  for (Index column = 0; outline.imputes && column < outline.width; ++column) {
    const bool is_number = !encoding.categories.contains(column);
    encoding.means.push_back(is_number && found.counts[column] > 0
                                 ? static_cast<float>(found.sums[column] / found.counts[column])
                                 : 0);
    if (is_number && found.counts[column] < found.rows && !keeps_shape) encoding.flagged.push_back(column);
  }
  describe_encoding(encoding, outline, found, data);
}

void choose_layout(const TableInfo& first, const DataOptions& options, const InputNeeds& needs,
                   DataFit& data) {
  LayoutOptions asked = options;
  if (needs.layout_for && asked.layout.empty())
    asked.take_found(needs.layout_for(asked.input_shape.empty() ? first.sample_shape() : asked.input_shape));
  const SampleLayout& layout = data.spec.layout = find_layout(first, asked);
  data.spec.schema.nd_shape = layout.shape.size() > 1 ? layout.shape : Shape();
  require_room_to_move(options.augment, layout);
  if (const auto warning = warning_about_layout(first, asked)) data.notes.push_back(*warning);
}

void find_class_axis(const TableInfo& first, const DataOptions& options, const InputNeeds& needs,
                     DataSpec& spec) {
  if (needs.output_shape) {
    const Shape output = needs.output_shape(spec), labels = spec.schema.label_shape();
    if (options.task != TaskKind::regress) spec.class_axis = needs.class_axis(spec);
    if (spec.class_axis == ClassAxis::none && !spec.schema.label_nd_shape.empty() &&
        !is_split_of(output, labels)) {
      throw bad_input(
          "{} has labels of the shape {}, but the model gives {}. It must give the labels' shape, or for a "
          "class at each position, that shape with the classes as a first or last axis.",
          first.labels_source, format_shape(labels), format_shape(output));
    }
  }
  if (options.augment.is_on() && (spec.has_class_per_position() || !spec.schema.label_nd_shape.empty())) {
    throw bad_input(
        "--augment would move the samples but not their labels, which have the shape {}. Drop it.",
        format_shape(spec.schema.label_shape()));
  }
}

}  // namespace

DataFit fit_inputs(const TableInfo& outline, std::span<const DataSummary> sets, const DataOptions& options,
                   const InputNeeds& needs) {
  DataFit data{{}, {.tokens = needs.tokens, .index_limit = needs.index_limit}};
  for (const DataSummary& set : sets) {
    data.add(set);
    data.range = {data.range.has_negative_values || set.range.has_negative_values,
                  data.range.has_large_values || set.range.has_large_values};
  }
  const bool has_layout = needs.has_channels || options.augment.is_on();
  fit_encoding(outline, sets, has_layout || needs.index_limit > 0, data);
  TableInfo encoded = outline;
  static_cast<Schema&>(encoded) = data.spec.features.encoded(outline);
  encoded.imputes = false;
  data.unshaped = data.spec.schema = needs.tokens ? Schema{.width = needs.tokens.context} : encoded;
  if (has_layout) choose_layout(encoded, options, needs, data);
  find_class_axis(encoded, options, needs, data.spec);
  return data;
}

Normalization fit_normalization(const DataFit& data, std::span<const DataSummary> sets,
                                const InputNeeds& needs) {
  const DataSpec& spec = data.spec;
  if (spec.normalize == Normalize::loaded) {
    const FeatureRange range{data.range.has_negative_values,
                             data.range.has_large_values || spec.schema.holds_bytes};
    auto [offset, scale] = needs.recorded.for_samples(spec.schema.width, spec.layout, range);
    return {std::move(offset), std::move(scale)};
  }
  if (!standardizes(spec.normalize))
    return Normalization::dividing(
        spec.schema.width, spec.normalize == Normalize::automatic && spec.schema.holds_bytes ? 255 : 1);
  std::vector<std::vector<double>> moments;
  for (const DataSummary& set : sets) moments.push_back(set.moments);
  std::vector<Index> indicators;
  for (Index index = 0; const FeatureEncoding::Feature& feature : spec.features.features()) {
    if (spec.normalize == Normalize::numbers && feature.kind != FeatureEncoding::Feature::number)
      indicators.push_back(index);
    ++index;
  }
  return Normalization::standard(moments, needs.has_channels ? &spec.layout : nullptr, indicators);
}

}  // namespace codistill
