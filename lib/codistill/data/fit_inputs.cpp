#include "codistill/core/text.hpp"
#include "codistill/data/find_layout.hpp"
#include "codistill/data/fit.hpp"
#include "codistill/data/model_inputs.hpp"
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
        data.warnings.emplace_back(fmt::format("{} and {} in {} look alike, but are two categories.",
                                               excerpt(alike->first), excerpt(alike->second),
                                               name_of(column)));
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
    data.warnings.emplace_back(fmt::format("no training row has a value in {}.", format_list(empty, 5)));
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

}  // namespace

DataFit fit_inputs(const TableInfo& outline, std::span<const DataSummary> sets, const DataOptions& options,
                   const InputNeeds& needs) {
  DataFit data{
      {}, {.tokens = needs.tokens, .index_limit = needs.index_limit, .ignore_index = needs.ignore_index}};
  for (const DataSummary& set : sets) {
    data.add(set);
    data.range = {data.range.has_negative_values || set.range.has_negative_values,
                  data.range.has_large_values || set.range.has_large_values};
  }
  const bool has_layout = !needs.parts_for && (needs.has_channels || options.augment.is_on());
  fit_encoding(outline, sets, has_layout || needs.index_limit > 0 || needs.parts_for, data);
  TableInfo encoded = outline;
  static_cast<Schema&>(encoded) = data.spec.features.encoded(outline);
  encoded.imputes = false;
  data.unshaped = data.spec.schema = needs.tokens ? Schema{.width = needs.tokens.context} : encoded;
  if (has_layout) choose_layout(encoded, options, needs, data);
  if (needs.parts_for) data.parts = needs.parts_for(encoded);
  if (has_layout && needs.has_channels) data.parts = {{data.spec.layout}};
  if (!needs.label_axes || options.task == TaskKind::regress) return data;
  const LabelAxes axes = needs.label_axes(data.spec);
  data.spec.class_axis = axes.of_output;
  data.spec.label_axis = axes.of_labels;
  data.need_classes = axes.need_classes;
  return data;
}

void fit_augmentation(const DataOptions& options, const InputNeeds& needs, DataFit& data) {
  DataSpec& spec = data.spec;
  Augmentation& moves = data.augmentation = {options.augment, data.parts};
  if (!spec.schema.has_several_inputs) moves.inputs = {RowPart{spec.layout}};
  const auto first =
      std::ranges::find_if(moves.inputs, [](const RowPart& part) { return !part.layout.axes.empty(); });
  if (first == moves.inputs.end())
    throw bad_input(
        "--augment moves images and signals, but no input of the model goes to a convolution. Drop it.");
  require_room_to_move(options.augment, first->layout);
  const Shape grid = first->layout.spatial_shape();
  for (RowPart& part : moves.inputs) {
    const std::optional<SampleLayout> on_grid =
        layout_on_grid(part.layout.shape, grid, part.layout.has_channels_last());
    if (part.layout.axes.empty() && on_grid) part.layout = *on_grid;
    if (!part.layout.axes.empty() && part.layout.spatial_shape() != grid)
      throw bad_input("--augment cannot move inputs of the shapes {} and {} together. Drop it.",
                      format_shape(grid), format_shape(part.layout.spatial_shape()));
  }
  std::erase_if(moves.inputs, [](const RowPart& part) { return part.layout.axes.empty(); });

  const Shape labels = spec.task == TaskKind::classify ? spec.positions() : spec.target_shape();
  const bool may_lie_on_grid = needs.may_move_labels && element_count(labels) > 1 && !spec.has_tags &&
                               spec.schema.label_columns.empty();
  if (may_lie_on_grid) moves.labels = layout_on_grid(labels, grid, spec.label_axis == ClassAxis::last);
  if (may_lie_on_grid && labels == Shape{spec.schema.width} && !spec.layout.axes.empty())
    moves.labels = spec.layout;
  if (!moves.labels && (spec.has_class_per_position() || !spec.schema.label_nd_shape.empty())) {
    throw bad_input(
        "--augment would move samples of the shape {}, but cannot move their labels, which have the shape "
        "{}. Drop it.",
        format_shape(grid), format_shape(labels));
  }
  spec.moves_labels = moves.labels.has_value();
  if (spec.moves_labels) data.notes.emplace_back("--augment moves the labels along with their samples.");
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
  if (spec.normalize == Normalize::automatic && spec.schema.has_several_inputs)
    return {std::vector<float>(spec.schema.width), divisors_of_inputs(spec.schema.arrays)};
  if (!standardizes(spec.normalize))
    return Normalization::dividing(
        spec.schema.width, spec.normalize == Normalize::automatic && spec.schema.holds_bytes ? 255 : 1);
  std::vector<std::vector<double>> moments;
  for (const DataSummary& set : sets) moments.push_back(set.moments);
  std::vector<Index> kept_whole;
  for (Index index = 0; const FeatureEncoding::Feature& feature : spec.features.features()) {
    if (spec.normalize == Normalize::numbers && feature.kind != FeatureEncoding::Feature::number)
      kept_whole.push_back(index);
    ++index;
  }
  for (Index i = 0; i < std::ssize(spec.schema.arrays); ++i) {
    const Range columns =
        spec.schema.arrays[i].index_limit > 0 ? columns_of_array(spec.schema.arrays, i) : Range();
    for (Index column = columns.first; column < columns.end(); ++column) kept_whole.push_back(column);
  }
  return Normalization::standard(moments, data.parts, kept_whole);
}

}  // namespace codistill
