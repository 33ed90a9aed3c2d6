#include <nlohmann/json.hpp>

#include "codistill/core/error.hpp"
#include "codistill/data/find_layout.hpp"
#include "codistill/data/spellings.hpp"
#include "codistill/data/summary.hpp"

namespace codistill {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Warning, text, objection)
#define CODISTILL_SCHEMA_FIELDS                                                                     \
  width, holds_bytes, label_width, columns, label_column, label_position, nd_shape, label_nd_shape, \
      label_columns, categories, imputes, has_weights, orientation, units, label_units
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Schema, CODISTILL_SCHEMA_FIELDS)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TableInfo, CODISTILL_SCHEMA_FIELDS, validation_split, kept_columns,
                                   is_text, skipped, packed_task, rows, tokens, longest_document,
                                   has_text_labels, label_names, features_source, labels_source,
                                   has_test_split, is_sequential, is_compressed, files, notes, warnings)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FeatureEncoding, width, columns, categories, means, flagged)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TargetScaling, offsets, scales, stride)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ColumnStatistics, sums, counts, rows, categories)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ClassList, names, values)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FeatureRange, has_negative_values, has_large_values)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DataSummary, schema, rows, has_test_split, has_validation_split, range,
                                   columns, task, classes, labels, moments, notes, warnings)

// As CBOR, because a path need not be UTF-8.
template <class T>
std::string serialized(const T& value) {
  std::string bytes;
  nlohmann::json::to_cbor(nlohmann::json(value), bytes);
  return bytes;
}

template <class T>
T deserialized(const std::string& bytes) {
  return nlohmann::json::from_cbor(bytes);
}

template std::string serialized(const TableInfo&);
template std::string serialized(const DataSummary&);
template TableInfo deserialized(const std::string&);
template DataSummary deserialized(const std::string&);

bool DataSpec::has_uncomposed_names() const {
  const auto has_one = [](const std::vector<std::string>& names) {
    return std::ranges::any_of(names, [](const std::string& name) { return composed(name) != name; });
  };
  return has_one(classes.names) ||
         std::ranges::any_of(features.categories, [&](const auto& column) { return has_one(column.second); });
}

hdf5::Attributes DataSpec::attributes() const {
  std::string names;
  for (const std::string& name : classes.names) {
    names += (names.empty() ? "" : ", ") + nlohmann::json(name).dump();
  }
  nlohmann::json facts{{"label_width", schema.label_width}, {"sample_shape", schema.sample_shape()}};
  if (!schema.label_nd_shape.empty()) facts["label_shape"] = schema.label_nd_shape;
  if (class_axis != ClassAxis::none) facts["class_axis"] = class_axis == ClassAxis::first ? "first" : "last";
  if (!schema.columns.empty()) facts["columns"] = schema.columns;
  if (!schema.label_column.empty()) facts["label_column"] = schema.label_column;
  if (!schema.label_columns.empty()) facts["label_columns"] = schema.label_columns;
  if (schema.orientation != Orientation::fixed)
    facts["samples_last"] = schema.orientation == Orientation::samples_last;
  if (!schema.units.empty()) facts["units"] = schema.units;
  if (!schema.label_units.empty()) facts["label_units"] = schema.label_units;
  if (features) facts["feature_encoding"] = features;
  if (targets) facts["target_scaling"] = targets;
  if (!class_weights.empty()) facts["class_weights"] = class_weights;
  if (schema.label_position >= 0) facts["label_place"] = schema.label_position;
  if (!classes.values.empty() && !classes.numbers()) facts["class_numbers"] = classes.values;
  return {{"task", name_of(task)},
          {"classes", "[" + names + "]"},
          {"data_schema", facts.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace)}};
}

DataSpec DataSpec::from_attributes(const hdf5::Attributes& attributes) {
  const auto parsed = [&](const char* name, const char* otherwise) {
    return nlohmann::json::parse(attributes.contains(name) ? hdf5::text_in(attributes, name) : otherwise);
  };
  DataSpec spec{.task = task_named(hdf5::text_in(attributes, "task"))};
  Schema& schema = spec.schema;
  ClassList& classes = spec.classes;
  try {
    const nlohmann::json facts = parsed("data_schema", "{}");
    classes = {parsed("classes", "[]"), facts.value("class_numbers", std::vector<Index>())};
    classes.values = classes.numbers().value_or(classes.values);
    schema.label_width = facts.value("label_width", Index{0});
    schema.label_nd_shape = facts.value("label_shape", Shape());
    if (facts.contains("class_axis"))
      spec.class_axis = facts["class_axis"] == "first" ? ClassAxis::first : ClassAxis::last;
    if (!is_split_of(schema.label_shape(), {schema.label_width}))
      throw bad_input("the label_shape of the model's data_schema does not fit its label_width.");
    schema.columns = facts.value("columns", std::vector<std::string>());
    schema.label_column = facts.value("label_column", "");
    schema.label_columns = facts.value("label_columns", std::vector<std::string>());
    if (facts.contains("samples_last"))
      schema.orientation =
          facts["samples_last"] == true ? Orientation::samples_last : Orientation::samples_first;
    schema.units = facts.value("units", Units());
    schema.label_units = facts.value("label_units", Units());
    spec.features = facts.value("feature_encoding", FeatureEncoding());
    spec.targets = facts.value("target_scaling", TargetScaling());
    if (!spec.features.is_valid() || !spec.targets.is_valid() ||
        (!schema.label_columns.empty() && std::ssize(schema.label_columns) != schema.label_width))
      throw bad_input(
          "the columns, feature_encoding or target_scaling of the model's data_schema are not valid.");
    schema.label_position = facts.value("label_place", Index{-1});
    if (const Shape shape = facts.value("sample_shape", Shape()); shape.size() > 1) schema.nd_shape = shape;
  } catch (const nlohmann::json::exception& error) {
    throw bad_input("the checkpoint's classes or data_schema cannot be read: {}", error.what());
  }
  // Older checkpoints do not name their task.
  if (!attributes.contains("task") && attributes.contains("classes"))
    spec.task = classes.empty() ? TaskKind::regress : TaskKind::classify;
  return spec;
}

}  // namespace codistill
