#include <fmt/ranges.h>

#include "codistill/core/json.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/find_layout.hpp"
#include "codistill/data/limits.hpp"
#include "codistill/data/model_inputs.hpp"
#include "codistill/models/hub_folder.hpp"
#include "codistill/models/onnx.hpp"
#include "codistill/weights/adapters.hpp"
#include "codistill/weights/loaded_weights.hpp"
#include "codistill/weights/onnx_models.hpp"
#include "codistill/weights/saved_model.hpp"

// What a safetensors file's metadata says about its model, and the SavedModel that is read from it.
namespace codistill {
namespace {

/// A volume's offsets and scales would not fit into the header. Those of its channels say the same.
constexpr Index kMostListedFeatures = 1 << 20;

std::string json_list(const std::vector<float>& values) {
  return fmt::format("[{}]", fmt::join(values, ", "));
}

void add_normalization(safetensors::Metadata& metadata, const std::string& key,
                       const std::vector<float>& values, const SampleLayout& layout) {
  if (layout.axes.empty() || std::ssize(values) <= kMostListedFeatures)
    metadata["normalization_" + key] = json_list(values);
  if (layout.axes.empty()) return;
  metadata["channel_" + key] = json_list(layout.of_channels(values));
}

/// A value for each feature.
std::vector<float> normalization_in(const StoredWeights& stored, const std::string& key,
                                    const SampleLayout& layout) {
  const bool by_channel = !layout.axes.empty();
  const std::string name = (by_channel ? "channel_" : "normalization_") + key;
  const Index features = element_count(layout.shape);
  const std::vector<float> listed = SortedJson::parse(stored.metadata.at(name));
  if (features > limits::kRowValues || std::ssize(listed) != (by_channel ? layout.channels() : features))
    throw bad_input("the {} of {} does not fit its input_shape. Export it again.", name, stored.source);
  std::vector<float> values(features);
  for (Index i = 0, stride = layout.channel_stride(); i < features; ++i)
    values[i] = listed[i / stride % std::ssize(listed)];
  return values;
}

ModelSpec recognized_spec(const StoredWeights& stored, const std::optional<Location>& hub_folder) {
  if (stored.metadata.contains("models"))
    return specs_from_json(stored.metadata.at("models"), stored.source).at(0);
  if (!stored.graph.empty()) return {{.model = file_name(stored.source)}, {}, 0, "", stored.graph};
  if (hub_folder) {
    ModelSpec spec;
    read_settings(hub::read_model_settings(*hub_folder).value(), options_of(spec), stored.source);
    spec.input_shape = {spec.size("context")};
    spec.outputs = spec.size("vocabulary");
    return spec;
  }
  if (const auto spec = recognize_model(stored)) return *spec;
  throw bad_input(
      "{} does not say which model its tensors belong to. Name that with `codistill train --model`, and give "
      "the file as --init-from. With --steps 1 --lr 0, that run's folder holds the model unchanged.",
      stored.source);
}

/// For a state_dict, whose model has channels.
SampleLayout layout_of_images(const TableInfo& table, const std::string& model) {
  if (table.nd_shape.empty()) {
    throw bad_input(
        "{} has flat rows, and {} does not say which shape its inputs have. Store the samples with their "
        "axes.",
        table.features_source, model);
  }
  if (table.has_text_labels) {
    throw bad_input("{} holds text, but {} has no names for its classes. Give their numbers, from 0.",
                    table.labels_source, model);
  }
  try {
    return find_layout(table, {});
  } catch (const Error&) {
    throw bad_input(
        "{} has samples of the shape {}, and {} does not say which axis is the channels. Store images with "
        "up to 4 channels, first or last.",
        table.features_source, format_shape(table.nd_shape), model);
  }
}

}  // namespace

safetensors::Metadata weights_metadata(const ModelSpec& spec, const DataSpec& data,
                                       const std::vector<float>& offset, const std::vector<float>& scale) {
  if (data.tokens) {
    safetensors::Metadata settings;
    for (const std::string& option : architecture_of(spec).unshaped_options) {
      if (const std::string value = spec.value(option); !value.empty()) settings[option] = value;
    }
    return settings;
  }
  safetensors::Metadata metadata{{"classes", hdf5::text_in(data.attributes(), "classes")}};
  add_normalization(metadata, "offset", offset, spec.sample_layout());
  add_normalization(metadata, "scale", scale, spec.sample_layout());
  if (const std::string activation = spec.value("activation"); !activation.empty())
    metadata["activation"] = activation;
  metadata[kTargetScaling] = json_text(data.targets.offsets) + json_text(data.targets.scales);
  if (!data.schema.label_columns.empty()) metadata["targets"] = json_text(data.schema.label_columns);
  if (!data.schema.columns.empty()) metadata["columns"] = json_text(data.schema.columns);
  return metadata;
}

void require_same_arithmetic(const safetensors::Metadata& stored, const std::string& source,
                             const ModelSpec& spec) {
  for (const std::string& option : architecture_of(spec).unshaped_options) {
    const auto then = stored.find(option);
    const std::string own = spec.value(option);
    if (then == stored.end() || then->second == own ||
        (own.empty() && (then->second == "0" || then->second == "none")))
      continue;
    throw bad_input("the weights of {0} are for --{1} {2}, but this model has {3}. Pass --{1} {2}.", source,
                    option, then->second, own.empty() ? "none" : own);
  }
}

void SavedModel::take_model_of_base(const ModelChoice& choice) {
  StoredWeights& adapter = weights.front();
  if (choice.adapters == ModelChoice::refuse) return complete(choice);
  const SavedModel base = open_base({choice.base.empty() ? adapter.base.url : choice.base}, file.url());
  specs = {base.specs.front()};
  specs.front().config["lora"] = {std::to_string(adapter.lora->rank)};
  specs.front().config["lora-alpha"] = {fmt::format("{}", adapter.lora->alpha)};
  if (!token_format_of(specs.front())) throw bad_input("the base of {} is no language model.", file.url());
  adapter.model_files =
      hub::with_own_tokenizer(base.weights.front().model_files, Location(file.url()).parent());
}

SavedModel::SavedModel(const LocalCopy& weights_file, const ModelChoice& choice)
    : file(weights_file), team(0), teams{0}, weights{StoredWeights::in_file(file)} {
  try {
    if (weights.front().lora) {
      take_model_of_base(choice);
    } else {
      specs = {recognized_spec(weights.front(), hub_folder_of(file))};
    }
    if (token_format_of(specs.front())) describe_inputs();
    if (weights.front().metadata.contains("codistill_format")) read_export_metadata();
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    throw bad_input("the metadata of {} cannot be read: {}. Export it again.", file.url(), error.what());
  }
  if (choice.best || choice.ensemble || choice.team.value_or(teams.front()) != teams.front())
    throw bad_input("{} holds one model, so there is none to choose with --best, --team or --ensemble.",
                    file.url());
  if (knows_inputs() || architecture_of(specs.front()).is_imported) return;
  if (specs.front().outputs == 1) {
    throw bad_input(
        "{} has one output, and does not say what that means. Give it to `codistill train` as --init-from.",
        file.url());
  }
  number_classes();
}

void SavedModel::number_classes() {
  data.task = TaskKind::classify;
  data.classes = ClassList::numbered(specs.front().classes());
}

void SavedModel::read_export_metadata() {
  const StoredWeights& stored = weights.front();
  const safetensors::Metadata& metadata = stored.metadata;
  step = std::stoll(metadata.at("step"));
  team = teams.front() = std::stoi(metadata.at("team"));
  if (data.tokens) return;
  data = DataSpec::from_attributes({metadata.begin(), metadata.end()});
  if (metadata.contains("columns")) data.schema.columns = SortedJson::parse(metadata.at("columns"));
  offset = normalization_in(stored, "offset", specs.front().sample_layout());
  scale = normalization_in(stored, "scale", specs.front().sample_layout());
  // The first exports lack this key. Only `auto` divides by 255.
  options.normalize = scale.at(0) == 255 && offset.at(0) == 0 ? Normalize::automatic : Normalize::none;
  if (metadata.contains("normalize"))
    read_settings({{"normalize", {metadata.at("normalize")}}}, options_of(options), file.url());
  const Index labels = data.task == TaskKind::classify      ? data.classes.size()
                       : data.task == TaskKind::multi_label ? element_count(data.target_shape())
                                                            : specs.front().outputs;
  const bool has_its_labels =
      data.task != TaskKind::multi_label || data.label_form().channels == data.classes.size();
  if (data.task == TaskKind::automatic || data.positions() != specs.front().positions ||
      labels != specs.front().classes() || !has_its_labels ||
      (!data.schema.columns.empty() && data.schema.columns.size() != scale.size()))
    throw bad_input("the task, classes or columns of {} do not fit its model. Export it again.", file.url());
  describe_inputs();
}

void SavedModel::take_task(TaskKind task, const Schema& labels) {
  ModelSpec& spec = specs.front();
  const Shape output = spec.build().output_shape();
  const Index outputs = element_count(output);
  if (task == TaskKind::automatic)
    task = labels.label_width > 0 && labels.label_width < outputs ? TaskKind::classify : TaskKind::regress;
  Shape label_shape = output;
  if (task == TaskKind::classify) {
    const Index is_last = class_axis_of_onnx(spec.graph, std::ssize(output)) == ClassAxis::last ? 1 : 0;
    label_shape = labels.label_width > 0 ? labels.label_shape()
                                         : Shape(output.begin() + 1 - is_last, output.end() - is_last);
  }
  if (task != TaskKind::regress) {
    const LabelAxes axes = label_axes_for(spec, label_shape);
    data.class_axis = axes.of_output;
    data.label_axis = axes.of_labels;
    spec.graph = giving_logits(spec.graph, file.url());
  }
  data.take_task(task == TaskKind::language_model ? TaskKind::regress : task);
  data.schema.label_width = element_count(label_shape);
  if (label_shape.size() > 1 && data.schema.label_width > 1) data.schema.label_nd_shape = label_shape;
  spec.has_classes_last = data.class_axis == ClassAxis::last;
  spec.positions = data.positions();
  spec.outputs = outputs / element_count(spec.positions);
  spec.has_one_logit = data.has_one_logit = task == TaskKind::classify && spec.outputs == 1;
  if (task == TaskKind::classify) number_classes();
  if (task != TaskKind::multi_label) return;
  data.classes = {ClassList::numbered(data.label_form().channels).names, {}};
  data.has_tags = labels.label_width == 1 && outputs > 1 && outputs == data.classes.size();
  if (data.has_tags) data.schema.label_width = 1, data.schema.label_nd_shape.clear();
}

void SavedModel::take_inputs_from(const TableInfo& table, FeatureRange range) {
  if (inputs().size() > 1) {
    specs.front().input_shape = {table.width};
    specs.front().parts = parts_of_inputs(specs.front(), table.arrays);
    data.schema.arrays = table.arrays;
    data.schema.has_several_inputs = true;
    offset.assign(table.width, 0);
    scale = divisors_of_inputs(table.arrays);
    return describe_inputs();
  }
  const auto layout_for = architecture_of(specs.front()).layout_for;
  const SampleLayout layout = layout_for != nullptr ? layout_for(specs.front(), table.sample_shape())
                                                    : layout_of_images(table, file.url());
  specs.front().input_shape = layout.shape;
  specs.front().layout = layout.axes;
  offset.assign(table.width, 0);
  scale.assign(table.width, 1);
  describe_inputs();
  if (data.index_limit > 0 || weights.front().scales_bytes) options.normalize = Normalize::none;
  const std::optional<RecordedNormalization> pixels =
      specs.front().graph.empty() ? pixel_normalization_beside(file.url()) : std::nullopt;
  if (pixels) {
    options.normalize = Normalize::loaded;
    range.has_large_values = range.has_large_values || table.holds_bytes;
    std::tie(offset, scale) = pixels->for_samples(table.width, layout, range);
  }
  if (options.normalize == Normalize::automatic && table.holds_bytes) scale.assign(table.width, 255);
  describe_inputs();
}

}  // namespace codistill
