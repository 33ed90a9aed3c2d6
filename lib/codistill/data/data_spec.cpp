#include "codistill/data/data_spec.hpp"

#include <cmath>

#include "codistill/data/spellings.hpp"

namespace codistill {

Shape DataSpec::positions() const {
  if (class_axis == ClassAxis::none) return {};
  Shape shape = label_axis == ClassAxis::none ? schema.label_shape() : without_ones(schema.label_shape());
  if (label_axis != ClassAxis::none && !shape.empty())
    shape.erase(label_axis == ClassAxis::first ? shape.begin() : shape.end() - 1);
  return shape;
}

void DataSpec::take_task(TaskKind kind) {
  task = kind;
  if (task == TaskKind::classify) return;
  if (task != TaskKind::multi_label) label_axis = ClassAxis::none;
  if (task == TaskKind::multi_label && class_axis == ClassAxis::none) label_axis = ClassAxis::first;
  class_axis = ClassAxis::none;
}

LabelForm DataSpec::label_form() const {
  LabelForm form{.task = task,
                 .classes = classes,
                 .is_by_position = has_class_per_position(),
                 .has_tags = has_tags,
                 .ignore_index = ignore_index};
  const Shape shape = without_ones(target_shape());
  if (label_axis == ClassAxis::none || shape.empty() || shape.front() == 0) return form;  // No tags yet.
  form.channels = label_axis == ClassAxis::first ? shape.front() : shape.back();
  form.stride = label_axis == ClassAxis::first ? element_count(shape) / form.channels : 1;
  return form;
}

Index DataSpec::ignored_class() const {
  const auto found = std::ranges::find(classes.values, ignore_index);
  const bool is_class = found != classes.values.end() && task == TaskKind::classify;
  return is_class && ignore_index != kUsualIgnoreIndex ? found - classes.values.begin() : -1;
}

float DataSpec::ignored_value() const {
  const bool is_nan =
      task == TaskKind::regress || (task == TaskKind::multi_label && schema.skips_missing_labels);
  return is_nan ? NAN : static_cast<float>(ignore_index.value_or(kUsualIgnoreIndex));
}

bool DataSpec::has_uncomposed_names() const {
  const auto has_one = [](const std::vector<std::string>& names) {
    return std::ranges::any_of(names, [](const std::string& name) { return composed(name) != name; });
  };
  return has_one(classes.names) ||
         std::ranges::any_of(features.categories, [&](const auto& column) { return has_one(column.second); });
}

}  // namespace codistill
