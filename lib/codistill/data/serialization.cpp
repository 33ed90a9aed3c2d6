#include <nlohmann/json.hpp>

#include <cmath>

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/find_layout.hpp"
#include "codistill/data/summary.hpp"

namespace codistill {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Warning, text, objection)
#define CODISTILL_SCHEMA_FIELDS                                                                     \
  width, holds_bytes, label_width, columns, label_column, label_position, nd_shape, label_nd_shape, \
      label_columns, categories, imputes, has_weights, orientation, units, label_units
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(InputArray, name, shape, holds_bytes, input, index_limit, scales_bytes)

namespace {

// A field that few data sets have is left out where it is empty.

template <class T>
void put_unless_empty(nlohmann::json& object, const char* key, const T& value) {
  if (nlohmann::json written = value; written != nlohmann::json(T())) object[key] = std::move(written);
}

template <class T>
void take_if_present(const nlohmann::json& object, const char* key, T& value) {
  if (object.contains(key)) object.at(key).get_to(value);
}

}  // namespace

#define CODISTILL_PUT(field) put_unless_empty(nlohmann_json_j, #field, nlohmann_json_t.field);
#define CODISTILL_TAKE(field) take_if_present(nlohmann_json_j, #field, nlohmann_json_t.field);
#define CODISTILL_EACH(action, ...) NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(action, __VA_ARGS__))
#define CODISTILL_DEFINE_TYPE(Type, rare_fields, ...)                                           \
  inline void to_json(nlohmann::json& nlohmann_json_j, const Type& nlohmann_json_t) {           \
    CODISTILL_EACH(NLOHMANN_JSON_TO, __VA_ARGS__) CODISTILL_EACH(CODISTILL_PUT, rare_fields)    \
  }                                                                                             \
  inline void from_json(const nlohmann::json& nlohmann_json_j, Type& nlohmann_json_t) {         \
    CODISTILL_EACH(NLOHMANN_JSON_FROM, __VA_ARGS__) CODISTILL_EACH(CODISTILL_TAKE, rare_fields) \
  }
#define CODISTILL_RARE_SCHEMA_FIELDS skips_missing_labels, arrays, has_several_inputs
#define CODISTILL_RARE_SUMMARY_FIELDS label_counts, has_ignored_labels, has_tags

CODISTILL_DEFINE_TYPE(Schema, CODISTILL_RARE_SCHEMA_FIELDS, CODISTILL_SCHEMA_FIELDS)
CODISTILL_DEFINE_TYPE(TableInfo, CODISTILL_RARE_SCHEMA_FIELDS, CODISTILL_SCHEMA_FIELDS, validation_split,
                      kept_columns, is_text, skipped, packed_task, rows, tokens, longest_document,
                      has_text_labels, label_names, features_source, labels_source, has_test_split,
                      is_sequential, is_compressed, files, notes, warnings)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FeatureEncoding, width, columns, categories, means, flagged)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TargetScaling, offsets, scales, stride)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ColumnStatistics, sums, counts, rows, categories)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ClassList, names, values)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FeatureRange, has_negative_values, has_large_values)
CODISTILL_DEFINE_TYPE(DataSummary, CODISTILL_RARE_SUMMARY_FIELDS, schema, rows, has_test_split,
                      has_validation_split, range, columns, task, classes, labels, moments, notes, warnings)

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

std::string arrays_to_json(const std::vector<InputArray>& arrays) {
  return nlohmann::json(arrays).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

bool fill_row(const std::vector<InputArray>& arrays, Index width) {
  double values = 0;
  for (const InputArray& array : arrays) {
    double own = 1;
    for (const Index extent : array.shape) own *= extent > 0 ? static_cast<double>(extent) : INFINITY;
    values += own;
  }
  return !arrays.empty() && values == static_cast<double>(width);
}

std::vector<InputArray> arrays_from_json(const std::string& text, Index width) {
  std::vector<InputArray> arrays = nlohmann::json::parse(text);
  if (!fill_row(arrays, width)) throw bad_input("the shapes of the inputs do not fit their number.");
  return arrays;
}

hdf5::Attributes DataSpec::attributes() const {
  std::string names;
  for (const std::string& name : classes.names) {
    names += (names.empty() ? "" : ", ") + nlohmann::json(name).dump();
  }
  nlohmann::json facts{{"label_width", schema.label_width}, {"sample_shape", schema.sample_shape()}};
  if (!schema.label_nd_shape.empty()) facts["label_shape"] = schema.label_nd_shape;
  if (class_axis != ClassAxis::none) facts["class_axis"] = class_axis == ClassAxis::first ? "first" : "last";
  if (label_axis != ClassAxis::none) facts["label_axis"] = label_axis == ClassAxis::first ? "first" : "last";
  if (has_one_logit) facts["one_logit"] = true;
  if (has_tags) facts["tags"] = true;
  if (moves_labels) facts["moved_labels"] = true;
  if (ignore_index && ignore_index != kUsualIgnoreIndex) facts["ignore_index"] = *ignore_index;
  if (schema.skips_missing_labels) facts["missing_targets"] = "skip";
  if (schema.has_several_inputs) facts["inputs"] = schema.arrays;
  if (regression_loss != TaskLoss::mse) facts["loss"] = name_of(regression_loss);
  if (own_loss) {
    facts["own_loss"] = {{"graph", to_hex(own_loss.graph)},
                         {"activation", own_loss.activation},
                         {"masks_labels", own_loss.masks_labels},
                         {"output_shape", own_loss.output_shape}};
  }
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
    if (facts.contains("label_axis"))
      spec.label_axis = facts["label_axis"] == "first" ? ClassAxis::first : ClassAxis::last;
    spec.has_one_logit = facts.value("one_logit", false);
    spec.has_tags = facts.value("tags", false) && spec.task == TaskKind::multi_label;
    spec.moves_labels = facts.value("moved_labels", false);
    spec.ignore_index = facts.value("ignore_index", kUsualIgnoreIndex);
    schema.skips_missing_labels = facts.contains("missing_targets");
    if (const auto loss = loss_named(facts.value("loss", ""));
        loss == TaskLoss::l1 || loss == TaskLoss::huber)
      spec.regression_loss = *loss;
    if (facts.contains("own_loss")) {
      const nlohmann::json& own = facts["own_loss"];
      spec.own_loss = {from_hex(own.at("graph").get<std::string>()), own.at("activation"),
                       own.at("masks_labels"), own.at("output_shape")};
    }
    if (facts.contains("inputs")) {
      schema.arrays = arrays_from_json(facts["inputs"].dump(), facts.at("sample_shape").at(0));
      schema.has_several_inputs = true;
    }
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
