#include "codistill/models/model_spec.hpp"

#include <fmt/ranges.h>

#include <cmath>

#include "codistill/config/values.hpp"
#include "codistill/core/error.hpp"
#include "codistill/core/json.hpp"
#include "codistill/core/text.hpp"
#include "codistill/models/architecture.hpp"
#include "codistill/models/convolutional.hpp"
#include "codistill/models/gpt2.hpp"
#include "codistill/models/mlp.hpp"
#include "codistill/models/onnx.hpp"

namespace codistill {
namespace {

Options size_options(ModelOptions& o) {
  using namespace values;
  constexpr Index kLargestSize = 1 << 20;
  return {
      {"hidden", Option::fixed, widths(o.hidden),
       "Widths of the hidden layers, such as 256,128; none gives a linear model"},
      {"activation", Option::fixed, choice(o.activation, {"relu", "gelu", "tanh", "none"}),
       "Activation function of the hidden layers"},
      {"dropout", Option::fixed, real(o.dropout, "P", kFraction), "Dropout probability"},
      {"channels", Option::fixed, extents(o.channels, "COUNTS", "32,64"),
       "For cnn: the channels of each convolution; each is followed by max pooling by 2"},
      {"kernel", Option::fixed, integer(o.kernel, "N", 1, 1000),
       "For cnn: the size of the convolutions along each axis"},
      {"norm", Option::fixed, choice(o.norm, {"batch", "group", "none"}),
       "For cnn: the normalisation after each convolution"},
      {"stem", Option::fixed, choice(o.stem, {"standard", "small"}),
       "For a ResNet: small begins with a 3x3 convolution of stride 1 and no pooling, for small images"},
      {"layers", Option::fixed, integer(o.layers, "N", 1, 1000),
       "For gpt2: the number of transformer blocks"},
      {"width", Option::fixed, integer(o.width, "N", 1, kLargestSize),
       "For gpt2: the size of the embeddings"},
      {"heads", Option::fixed, integer(o.heads, "N", 1, kLargestSize),
       "For gpt2: the attention heads, which must divide the width"},
      {"context", Option::fixed, integer(o.context, "N", 1, kLargestSize),
       "For gpt2: the tokens in a sample"},
      {"max-context", Option::fixed, integer(o.max_context, "N", 1, kLargestSize),
       "For gpt2: the positions that the model has embeddings for", "--context"},
      {"vocabulary", Option::fixed, integer(o.vocabulary, "N", 2, kLargestSize),
       "For gpt2: the number of different tokens"},
      {"attention-dropout", Option::fixed, real(o.attention_dropout, "P", kFraction),
       "For gpt2: the dropout probability of the attention weights", "--dropout"},
      {"embedding-dropout", Option::fixed, real(o.embedding_dropout, "P", kFraction),
       "For gpt2: the dropout probability of the embeddings", "--dropout"},
      {"freeze", Option::fixed, names(o.freeze, "NAMES"),
       "For an ONNX file: weights that are not trained, or the modules that hold them", "none"},
  };
}

bool uses(const Architecture& architecture, const std::string& option) {
  return std::ranges::count(architecture.options, option) > 0;
}

/// Less the modules that hold all of its tensors, such as DistributedDataParallel's "module".
StoredModel unwrapped(StoredModel stored) {
  while (!stored.tensors.empty()) {
    const std::string& first = stored.tensors.front().name;
    const std::string prefix = first.substr(0, first.find('.')) + ".";
    if (!std::ranges::all_of(stored.tensors,
                             [&](const TensorSpec& tensor) { return tensor.name.starts_with(prefix); }))
      break;
    for (TensorSpec& tensor : stored.tensors) tensor.name.erase(0, prefix.size());
  }
  return stored;
}

bool is_valid(const ModelSpec& spec) {
  double values = 1;
  for (const Index extent : spec.input_shape) values *= extent > 0 ? static_cast<double>(extent) : INFINITY;
  const bool has_layout =
      std::ranges::count(layout_names(), spec.layout) > 0 && spec.layout.size() == spec.input_shape.size();
  if (architecture_of(spec).is_language_model &&
      (spec.input_shape != Shape{spec.context} || spec.outputs != spec.vocabulary))
    return false;
  for (const Index extent : spec.positions)
    values += extent > 0 && extent < 1 << 30 && spec.positions.size() < 12 ? 0 : INFINITY;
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
  if (is_onnx_name(model)) value.form = OptionValue::Form::path;
  return value;
}

std::string from_hex(const std::string& digits) {
  std::string bytes(digits.size() / 2, '\0');
  for (std::size_t i = 0; i < bytes.size(); ++i)
    std::from_chars(&digits[2 * i], &digits[2 * i + 2], reinterpret_cast<unsigned char&>(bytes[i]), 16);
  return bytes;
}

}  // namespace

const std::vector<Architecture>& all_architectures() {
  static const std::vector<Architecture> all{mlp_architecture(), cnn_architecture(), resnet18_architecture(),
                                             resnet50_architecture(), gpt2_architecture()};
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
  Options all{shown_unless(ModelOptions().model,
                           {"model", Option::fixed, model_value(o.model),
                            "The architecture, a FILE.onnx, or a Hugging Face folder of a GPT-2"})};
  ModelOptions defaults;
  const Options by_default = size_options(defaults);
  for (Option option : size_options(o)) {
    if (option.default_text.empty()) option.default_text = by_default[all.size() - 1].value.show().front();
    option.value.show = [&o, name = option.name, show = option.value.show] {
      return uses(architecture_of(o), name) ? show() : std::vector<std::string>();
    };
    all.push_back(std::move(option));
  }
  return all;
}

void refuse_unused_options(ModelOptions options, const Settings& settings) {
  for (const Option& option : size_options(options)) {
    if (!settings.contains(option.name) || uses(architecture_of(options), option.name)) continue;
    std::vector<std::string> users;
    for (const Architecture& architecture : all_architectures()) {
      if (uses(architecture, option.name)) users.push_back(architecture.name);
    }
    if (users.empty()) users.push_back(onnx_architecture().name);
    throw bad_input("--model {} does not use --{}, which is for {}. Drop it, or choose another --model.",
                    options.model, option.name, format_list(users));
  }
}

Graph ModelSpec::build_unfused() const {
  if (const auto check = architecture_of(*this).check) check(*this);
  return {input_shape, [this](Value x) { return architecture_of(*this).forward(std::move(x), *this); }};
}

Graph ModelSpec::build() const {
  Graph built = build_unfused();
  built.fuse();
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
    if (!spec.graph.empty())
      object["graph"] = fmt::format(
          "{:02x}",
          fmt::join(std::span(reinterpret_cast<const unsigned char*>(spec.graph.data()), spec.graph.size()),
                    ""));
  }
  return json_text(list);
}

std::vector<ModelSpec> specs_from_json(const std::string& text, const std::string& source) {
  std::vector<ModelSpec> specs;
  try {
    for (const Json& object : Json::parse(text)) {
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
