#include "codistill/weights/adapters.hpp"

#include <set>

#include "codistill/core/hash.hpp"
#include "codistill/core/host_access.hpp"
#include "codistill/core/json.hpp"
#include "codistill/core/text.hpp"
#include "codistill/models/hub_folder.hpp"
#include "codistill/nn/passes.hpp"
#include "codistill/storage/url.hpp"
#include "codistill/weights/shards.hpp"

namespace codistill {
namespace {

/// PEFT keeps adding variants, each behind a setting that is off by default. So any setting that is on is
/// refused, unless it is known to leave an adapter's arithmetic alone.
void refuse_variants(const SortedJson& config, const std::string& source) {
  const std::set<std::string> harmless{"auto_mapping",
                                       "base_model_name_or_path",
                                       "exclude_modules",
                                       "fan_in_fan_out",
                                       "inference_mode",
                                       "layers_pattern",
                                       "layers_to_transform",
                                       "lora_alpha",
                                       "lora_dropout",
                                       "megatron_core",
                                       "peft_version",
                                       "qalora_group_size",
                                       "r",
                                       "revision",
                                       "target_modules",
                                       "task_type",
                                       "use_orthogonal_init"};
  for (const auto& [key, value] : config.items()) {
    const bool is_off = value == false || value == "none" || value.empty();
    const bool is_plain = (key == "peft_type" && value == "LORA") ||
                          (key == "init_lora_weights" &&
                           (value == true || value == "gaussian" || value == "eva" || value == "orthogonal"));
    if (is_off || is_plain || harmless.contains(key)) continue;
    throw bad_input(
        "{} sets {} to {}, but codistill computes only plain LoRA. Merge the adapter with PEFT's "
        "merge_and_unload(), and give that model.",
        source, key, json_text<SortedJson>(value).substr(0, 100));
  }
}

std::vector<float> transposed(const std::vector<float>& matrix, Index rows) {
  std::vector<float> result(matrix.size());
  const Index columns = std::ssize(matrix) / rows;
  for (Index i = 0; i < std::ssize(matrix); ++i) result[i % columns * rows + i / columns] = matrix[i];
  return result;
}

/// Adds these elements of scale · B A, or of its transpose, to the values.
void add_product(const StoredWeights& adapter, const std::string& weight, bool is_transposed, Range elements,
                 std::vector<float>& values) {
  const auto [name_of_a, name_of_b] = adapter_names(weight);
  const auto whole = [&](const std::string& name) {
    return adapter.read(name, {0, element_count(adapter.shape_of(name))});
  };
  const Index rank = adapter.lora->rank;
  const std::vector<float> a = whole(name_of_a), b = whole(name_of_b);
  // [rows, rank] and [rank, columns]
  const std::vector<float> left = is_transposed ? transposed(a, rank) : b,
                           right = is_transposed ? transposed(b, std::ssize(b) / rank) : a;
  const Index columns = std::ssize(right) / rank;
  const auto scale = static_cast<float>(adapter.lora->alpha / static_cast<double>(rank));
  std::vector<float> sums;
  for (Index row = elements.first / columns; row * columns < elements.end(); ++row) {
    sums.assign(columns, 0);
    for (Index r = 0; r < rank; ++r) {
      const float factor = left[row * rank + r];
      for (Index c = 0; c < columns; ++c) sums[c] += factor * right[r * columns + c];
    }
    const Range own = elements.overlap({row * columns, columns});
    for (Index i = own.first; i < own.end(); ++i)
      values[i - elements.first] += scale * sums[i - row * columns];
  }
}

}  // namespace

StoredWeights as_peft_adapter(const StoredWeights& stored, const Location& folder) {
  const Location file = folder / hub::kAdapterConfigName;
  const SortedJson config = SortedJson::parse(file.exists() ? hub::read_config(file) : "", nullptr, false);
  if (!config.is_object() || !config.value("r", SortedJson()).is_number_unsigned() ||
      !config.value("lora_alpha", SortedJson()).is_number())
    throw bad_input("{} must be a JSON object with LoRA's r and lora_alpha. Save or download it again.",
                    file.url());
  refuse_variants(config, file.url());
  StoredWeights adapter = renamed(stored, [](const std::string& name) {
    return name.substr(name.starts_with(kPeftPrefix) ? kPeftPrefix.size() : 0);
  });
  adapter.lora = {config["r"], config["lora_alpha"]};
  adapter.base = {text_in(config, "base_model_name_or_path"), adapter.metadata[kBaseHashKey]};
  adapter.metadata.clear();
  return adapter;
}

std::string format_peft_config(const StoredWeights& adapter, const ModelSpec& spec) {
  std::set<std::string> modules;
  for (const TensorSpec& tensor : adapter.tensors) modules.insert(split(tensor.name, '.').rbegin()[2]);
  const double alpha = adapter.lora->alpha;
  return json_text({{"peft_type", "LORA"},
                    {"task_type", "CAUSAL_LM"},
                    {"base_model_name_or_path", adapter.base.url},
                    {"r", adapter.lora->rank},
                    {"lora_alpha", alpha == std::round(alpha) ? Json(std::llround(alpha)) : Json(alpha)},
                    {"lora_dropout", 0.0},
                    {"bias", "none"},
                    {"target_modules", modules},
                    {"fan_in_fan_out", architecture_of(spec).has_transposed_weights},
                    {"inference_mode", true}},
                   2) +
         '\n';
}

void require_fitting_adapters(const StoredWeights& adapter, const ModelSpec& spec) {
  ModelSpec adapted = spec.without_lora();
  adapted.config["lora"] = {std::to_string(adapter.lora->rank)};
  const Graph graph = adapted.build();
  std::set<std::string> known;
  for (const Parameter& weight : graph.parameters()) {
    const auto [a, b] = adapter_names(weight.name);
    if (weight.is_trained() && !adapter.shape_of(weight.name).empty())
      require_shape(adapter, weight.name, weight.shape);
    if (weight.is_trained()) known.insert(weight.name);
    if (adapter.shape_of(a).empty() != adapter.shape_of(b).empty())
      throw bad_input("{} has only one of {} and {}. Save it again.", adapter.source, a, b);
  }
  for (const TensorSpec& tensor : adapter.tensors) {
    if (!known.contains(tensor.name))
      throw bad_input("{} has the tensor {}, which is no adapter of a linear layer in this model ({}).",
                      adapter.source, excerpt(tensor.name), architecture_of(spec).describe(spec));
  }
}

SavedModel open_base(const std::vector<std::string>& urls, const std::string& needed_by) {
  std::vector<std::string> tried;
  for (const std::string& url : urls) {
    if (url.empty() || std::ranges::count(tried, without_secrets(url)) > 0) continue;
    if (Location(url).exists())
      return open_model({.url = url, .adapters = ModelChoice::refuse}, Console(false));
    tried.push_back(without_secrets(url));
  }
  throw bad_input(
      "{} holds only LoRA's adapters, and their base model is not at {}. Name its folder with --base.",
      needed_by, tried.empty() ? "hand" : format_list(tried));
}

std::string read_base(const SavedModel& base, const ModelSpec& spec, const std::string& expected,
                      const BaseWeights* to) {
  const StoredWeights& stored = base.weights.front();
  const Model model(spec.without_lora().build());
  const TensorNames names = match_tensors(stored, spec, model);
  require_same_arithmetic(base.metadata(), stored.source, spec);
  Hasher hasher;
  for (const Parameter& tensor : model.graph().parameters()) {
    require_shape(stored, names.at(tensor.name), tensor.shape);
    read_in_pieces(stored, names.at(tensor.name), [&](Range piece, std::span<const float> values) {
      hasher.add(std::as_bytes(values));
      if (to != nullptr) write_from_host(values, to->tensors.at(tensor.name).subspan(piece));
    });
  }
  std::string hash = format_hash(hasher.value());
  if (expected.empty() || hash == expected) return hash;
  throw bad_input(
      "{} has weights with the hash {}, but the adapters were trained on a base with {}. Give that model, "
      "as --base if it has moved.",
      stored.source, hash, expected);
}

StoredWeights merged_with_base(const StoredWeights& adapter, const ModelSpec& spec,
                               const std::string& base_url) {
  const SavedModel base = open_base({base_url.empty() ? adapter.base.url : base_url}, adapter.source);
  read_base(base, spec, adapter.base.hash);
  require_fitting_adapters(adapter, spec);
  const StoredWeights& frozen = base.weights.front();
  const Model model(spec.without_lora().build());
  StoredWeights merged{{adapter.source, {}, adapter.metadata},
                       {},
                       true,
                       adapter.model_files.empty() ? frozen.model_files : adapter.model_files};
  for (const Parameter& tensor : model.graph().parameters()) merged.tensors.push_back(tensor);
  merged.base = {base.url_as_base(), adapter.base.hash};
  merged.read = [base, adapter, names = match_tensors(frozen, spec, model),
                 is_transposed = architecture_of(spec).has_transposed_weights](const std::string& name,
                                                                               Range elements) {
    std::vector<float> values = base.weights.front().read(names.at(name), elements);
    if (name.ends_with(".weight") && !adapter.shape_of(adapter_names(name)[0]).empty())
      add_product(adapter, name, is_transposed, elements, values);
    return values;
  };
  return merged;
}

std::string format_bases(const std::vector<BaseReference>& of_teams) {
  Json list = Json::array();
  for (const auto& [url, hash] : of_teams) list.push_back({{"path", url}, {"hash", hash}});
  return json_text(list);
}

BaseReference base_in(const std::string& bases, int team) {
  const SortedJson list = SortedJson::parse(bases, nullptr, false);
  if (!list.is_array() || team >= std::ssize(list)) return {};
  return {text_in(list[team], "path"), text_in(list[team], "hash")};
}

}  // namespace codistill
