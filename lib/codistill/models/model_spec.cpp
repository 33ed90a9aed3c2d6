#include "codistill/models/model_spec.hpp"

#include <cmath>

#include "codistill/config/values.hpp"
#include "codistill/core/error.hpp"
#include "codistill/core/json.hpp"
#include "codistill/core/text.hpp"
#include "codistill/models/architecture.hpp"
#include "codistill/models/config.hpp"
#include "codistill/models/convolutional.hpp"
#include "codistill/models/gpt2.hpp"
#include "codistill/models/llama.hpp"
#include "codistill/models/mlp.hpp"
#include "codistill/models/onnx.hpp"
#include "codistill/nn/ops.hpp"
#include "codistill/nn/passes.hpp"

namespace codistill {
namespace {

/// The options of all architectures with their defaults, each once.
Options all_config_options() {
  Options all;
  for (const Architecture& architecture : all_architectures()) {
    for (Option& option : architecture.options({})) {
      if (std::ranges::count(all, option.name, &Option::name) == 0) all.push_back(std::move(option));
    }
  }
  return all;
}

std::vector<std::string> shown_value(const ModelOptions& given, const std::string& name) {
  const Options own = architecture_of(given).options(given);
  const auto option = std::ranges::find(own, name, &Option::name);
  return option == own.end() ? std::vector<std::string>() : option->value.show();
}

/// Less the modules that hold all of its tensors, such as DistributedDataParallel's "module".
StoredModel unwrapped(StoredModel stored) {
  while (!stored.tensors.all().empty()) {
    const std::string& first = stored.tensors.all().front().name;
    const std::string prefix = first.substr(0, first.find('.')) + ".";
    if (!std::ranges::all_of(stored.tensors,
                             [&](const TensorSpec& tensor) { return tensor.name.starts_with(prefix); }))
      break;
    TensorList inner;
    for (const TensorSpec& tensor : stored.tensors)
      inner.push_back({tensor.name.substr(prefix.size()), tensor.shape});
    stored.tensors = std::move(inner);
  }
  return stored;
}

bool is_valid(const ModelSpec& spec) {
  double values = 1;
  for (const Index extent : spec.input_shape) values *= extent > 0 ? static_cast<double>(extent) : INFINITY;
  const bool has_layout =
      std::ranges::count(layout_names(), spec.layout) > 0 && spec.layout.size() == spec.input_shape.size();
  if (architecture_of(spec).is_language_model &&
      (spec.input_shape != Shape{spec.size("context")} || spec.outputs != spec.size("vocabulary")))
    return false;
  for (const Index extent : spec.positions)
    values += extent > 0 && extent < 1 << 30 && spec.positions.size() < 12 ? 0 : INFINITY;
  for (const auto& [layout, first] : spec.parts) {
    double end = 1;
    for (const Index extent : layout.shape) end *= extent > 0 ? static_cast<double>(extent) : INFINITY;
    if (first < 0 || static_cast<double>(first) + end > values ||
        !(layout.axes.empty() || layout.axes.size() == layout.shape.size()))
      return false;
  }
  if (spec.has_one_logit && spec.outputs != 1) return false;
  const bool is_imported = is_onnx_name(spec.model);
  return spec.outputs > 0 && values < 1e15 && is_imported != spec.graph.empty() &&
         (is_imported || spec.positions.empty()) &&
         (spec.layout.empty() ? is_imported || !architecture_of(spec).has_channels
                              : has_layout && architecture_of(spec).has_channels);
}

/// A built-in architecture, in any letter case, or an ONNX file.
OptionValue model_value(std::string& model) {
  std::vector<std::string> names;
  for (const Architecture& architecture : all_architectures()) names.push_back(architecture.name);
  OptionValue value = values::choice(names, [&model, names](int index) { model = names[index]; }, {});
  value.read = [&model, choose = value.read](const std::string& text) {
    is_onnx_name(text) ? void(model = text) : choose(text);
  };
  value.show = [&model] { return std::vector{model}; };
  value.form = OptionValue::Form::path;
  value.is_word = [](const std::string& text) { return !is_onnx_name(text); };
  return value;
}

}  // namespace

const std::vector<Architecture>& all_architectures() {
  static const std::vector<Architecture> all = [] {
    std::vector list{mlp_architecture(), cnn_architecture(), resnet18_architecture(), resnet50_architecture(),
                     gpt2_architecture()};
    std::ranges::move(llama_architectures(), std::back_inserter(list));
    return list;
  }();
  return all;
}

const Architecture& architecture_of(const ModelOptions& options) {
  static const Architecture imported = onnx_architecture();
  if (is_onnx_name(options.model)) return imported;
  const auto& all = all_architectures();
  return all.at(std::ranges::find(all, options.model, &Architecture::name) - all.begin());
}

const std::string& suggested_language_model() {
  return std::ranges::find_if(all_architectures(), &Architecture::is_language_model)->name;
}

std::optional<ModelSpec> recognize_model(const StoredModel& stored) {
  const StoredModel inner = unwrapped(stored);
  for (const Architecture& architecture : all_architectures()) {
    ModelSpec spec{{architecture.name}};
    if (architecture.recognize != nullptr && architecture.recognize(inner, spec) && spec.outputs > 0)
      return spec;
  }
  return std::nullopt;
}

Options options_of(ModelOptions& o) {
  Options all{{"model", Option::fixed, model_value(o.model),
               "The architecture, a FILE.onnx, or a Hugging Face folder of a language model or a ResNet"}};
  for (Option& option : all_config_options()) {
    if (option.default_text.empty() && option.value.form != OptionValue::Form::flag)
      option.default_text = option.value.show().front();
    // The architecture may not be known yet, so the text is checked now, and kept.
    option.value.read = [&o, name = option.name, checked = option.value](const std::string& text) {
      checked.read(text);
      o.config[name] = {text};
    };
    option.value.show = [&o, name = option.name] { return shown_value(o, name); };
    all.push_back(std::move(option));
  }
  all.push_back({"freeze", Option::fixed, values::names(o.freeze, "NAMES"),
                 "Weights that are not trained, or the modules that hold them; wildcards are allowed",
                 "none"});
  return all;
}

Option dropout_option(double& probability) {
  return {"dropout", Option::fixed, values::real(probability, "P", values::kFraction), "Dropout probability"};
}

std::string ModelOptions::value(const std::string& option) const {
  const std::vector<std::string> shown = shown_value(*this, option);
  return shown.empty() ? "" : shown.front();
}

bool Architecture::uses(const std::string& option) const {
  return std::ranges::count(options({}), option, &Option::name) > 0;
}

void refuse_unused_options(const ModelOptions& options, const Settings& settings) {
  for (const Option& option : all_config_options()) {
    if (!settings.contains(option.name) || architecture_of(options).uses(option.name)) continue;
    std::vector<std::string> users;
    for (const Architecture& architecture : all_architectures()) {
      if (architecture.uses(option.name)) users.push_back(architecture.name);
    }
    throw bad_input("--model {} does not use --{}, which is for {}. Drop it, or choose another --model.",
                    options.model, option.name, format_list(users));
  }
}

std::vector<std::string> ModelOptions::frozen_patterns() const {
  return freeze.empty() ? std::vector<std::string>() : values::items_of(freeze);
}

std::optional<Lora> ModelOptions::lora() const {
  const auto rank = parse_number<Index>(value("lora"));
  if (!rank) return std::nullopt;
  return Lora{*rank, parse_number<double>(value("lora-alpha")).value_or(2 * static_cast<double>(*rank))};
}

ModelSpec ModelSpec::without_lora() const {
  ModelSpec merged = *this;
  if (lora()) merged.freeze.clear();
  merged.config.erase("lora");
  merged.config.erase("lora-alpha");
  return merged;
}

Graph ModelSpec::build_plain() const {
  const Architecture& architecture = architecture_of(*this);
  if (architecture.check != nullptr) architecture.check(*this);
  const InputSpec input = architecture.is_language_model ? InputSpec{{"input_ids", input_shape}, DType::int32}
                                                         : InputSpec{{"input", input_shape}};
  return {std::vector{input}, [&](const std::vector<Value>& inputs) {
            const Value y = architecture.forward(inputs.front(), *this);
            return has_one_logit ? resample(y, std::ssize(y.shape) - 1, {{}, {{0, 1}}}) : y;
          }};
}

Graph ModelSpec::build(BuildOptions options) const {
  ModelSpec shortened = *this;
  if (options.length > 0) shortened.input_shape = {options.length};
  Graph built = shortened.build_plain();
  if (architecture_of(*this).is_language_model) built.mark_head();
  if (const auto adapters = lora()) add_adapters(built, adapters->rank, adapters->alpha);
  if (!architecture_of(*this).is_imported) {
    if (const auto failure = failure_of([&] { codistill::freeze(built, frozen_patterns()); }))
      throw Error(failure->code(), "{}.", failure->what());
  }
  fuse(built);
  if (options.precision == Precision::bf16) autocast(built);
  if (options.recompute) recompute(built);
  return built;
}

std::string specs_to_json(std::vector<ModelSpec> specs) {
  Json list = Json::array();
  for (ModelSpec& spec : specs) {
    Json& object = list.emplace_back();
    object["model"] = spec.model;
    for (const Option& option : options_of(spec)) {
      for (const std::string& text : option.value.show()) object[option.name] = text;
    }
    object["input_shape"] = spec.input_shape;
    if (!spec.layout.empty()) object["layout"] = spec.layout;
    object["outputs"] = spec.outputs;
    if (!spec.positions.empty()) object["positions"] = spec.positions;
    if (spec.has_classes_last) object["classes_last"] = true;
    if (spec.has_one_logit) object["one_logit"] = true;
    for (const auto& [layout, first] : spec.parts)
      object["inputs"].push_back({{"first", first}, {"shape", layout.shape}, {"layout", layout.axes}});
    if (!spec.graph.empty()) object["graph"] = to_hex(spec.graph);
  }
  return json_text(list);
}

std::vector<ModelSpec> specs_from_json(const std::string& text, const std::string& source) {
  std::vector<ModelSpec> specs;
  try {
    for (const SortedJson& object : SortedJson::parse(text)) {
      ModelSpec& spec = specs.emplace_back();
      object.at("input_shape").get_to(spec.input_shape);
      object.at("outputs").get_to(spec.outputs);
      Settings settings;
      for (const auto& [name, value] : object.items()) {
        if (value.is_string()) settings[name].push_back(value);
      }
      read_settings(settings, options_of(spec), source);
      spec.layout = object.value("layout", "");
      spec.positions = object.value("positions", Shape());
      spec.has_classes_last = object.value("classes_last", false);
      spec.has_one_logit = object.value("one_logit", false);
      for (const SortedJson& part : object.value("inputs", SortedJson::array()))
        spec.parts.push_back({{part.at("shape"), part.at("layout")}, part.at("first")});
      spec.graph = from_hex(object.value("graph", ""));
      if (!is_valid(spec))
        throw bad_input("the input_shape, layout and outputs of the model in {} do not fit together.",
                        source);
    }
  } catch (const Json::exception& error) {
    throw bad_input("the models of {} cannot be read: {}", source, error.what());
  }
  return specs;
}

}  // namespace codistill
