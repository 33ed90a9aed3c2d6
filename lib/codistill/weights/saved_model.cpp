#include "codistill/weights/saved_model.hpp"

#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/find_layout.hpp"
#include "codistill/models/hub_folder.hpp"
#include "codistill/onnx/onnx.hpp"
#include "codistill/run/options/resolve.hpp"
#include "codistill/run/options/run_inputs.hpp"
#include "codistill/run/run_folder.hpp"
#include "codistill/sites/published_model.hpp"
#include "codistill/sites/shared_options.hpp"
#include "codistill/storage/url.hpp"
#include "codistill/tasks/own_loss.hpp"
#include "codistill/weights/adapters.hpp"
#include "codistill/weights/onnx_models.hpp"

namespace codistill {
namespace {

std::vector<float> read_floats(const hdf5::Dataset& stored) {
  std::vector<float> values(element_count(stored.shape()));
  stored.read({0, std::ssize(values)}, hdf5::Type::float32, values.data());
  return values;
}

/// Older checkpoints do not describe their models. All teams then have the one of the config, on flat inputs,
/// and its last parameter has a value for each output.
std::vector<ModelSpec> specs_in(const CheckpointReader& reader, const ModelOptions& options, Index inputs) {
  if (reader.attributes().contains("models")) return specs_from_json(reader.text("models"), reader.path());
  ModelSpec spec{options, {inputs}, 1};
  const std::string last = spec.build().parameters().back().name;
  spec.outputs = element_count(reader.dataset(weights_folder(0) + last).shape());
  return std::vector(reader.number("teams"), spec);
}

template <class Source>
SavedModel completed(Source&& source, const ModelChoice& choice) {
  SavedModel model(std::forward<Source>(source), choice);
  model.complete(choice);
  return model;
}

/// Empty unless the choice is an exchange.
std::string read_if_exchange(const ModelChoice& choice) {
  if (!Exchange::is_at(choice.url)) {
    if (!choice.exchange_key.empty())
      throw bad_input("--exchange-key is for an exchange, but {} is none.", without_secrets(choice.url));
    return "";
  }
  if (choice.ensemble)
    throw bad_input("{} is an exchange, which has no ensemble. Drop --ensemble.", choice.url);
  Message model =
      published_model(std::make_shared<Exchange>(choice.url, choice.exchange_key), choice.team, choice.last);
  if (choice.best && !model.facts.contains("is_best"))
    throw bad_input("{} has no best weights: only a --sync run with validation keeps them there.",
                    choice.url);
  return model.encode();
}

}  // namespace

SavedModel::SavedModel(std::string published, const ModelChoice& choice)
    : file(LocalCopy::borrowed(choice.url, choice.url)), team(choice.team.value_or(0)) {
  const auto bytes = std::make_shared<std::string>(std::move(published));
  const safetensors::ReadBytes read = [bytes](Range range) {
    return bytes->substr(range.first, range.count);
  };
  safetensors::Header header = safetensors::read_header(read, std::ssize(*bytes), file.url());
  step = parse_number<Index>(header.metadata["step"]);
  options = options_from_shared(header.metadata["options"], static_cast<int>(*team), file.url());
  data = DataSpec::from_attributes({{"task", header.metadata["task"]},
                                    {"classes", header.metadata["classes"]},
                                    {"data_schema", header.metadata["data_schema"]}});
  is_merged = options.sync != Sync::none;
  teams = {static_cast<int>(*team)};
  specs = {specs_from_json(header.metadata["models"], file.url()).at(*team)};
  StoredWeights& stored = weights.emplace_back(StoredWeights{{file.url()}, {}, true});
  std::map<std::string, safetensors::Entry> tensors;
  for (const safetensors::Entry& tensor : header.tensors) {
    if (!tensor.name.starts_with("normalization/")) stored.tensors.push_back({tensor.name, tensor.shape});
    tensors[tensor.name] = tensor;
  }
  stored.read = [read, tensors](const std::string& name, Range elements) {
    return safetensors::read_values(read, tensors.at(name), elements);
  };
  stored.lora = specs.front().lora();
  stored.base = base_in(header.metadata[kBasesAttribute], static_cast<int>(*team));
  const Range features{0, element_count(tensors.at("normalization/scale").shape)};
  offset = stored.read("normalization/offset", features);
  scale = stored.read("normalization/scale", features);
  describe_inputs();
}

SavedModel::SavedModel(const CheckpointReader& checkpoint, const ModelChoice& choice)
    : file(checkpoint.file()),
      step(checkpoint.number("step")),
      reads_bytes(!checkpoint.attributes().contains(kTokenizesAttribute) && choice.tokenizer.empty()),
      options(options_in(checkpoint.attributes(), file.url())),
      data(DataSpec::from_attributes(checkpoint.attributes())),
      offset(read_floats(checkpoint.dataset("normalization/offset"))),
      scale(read_floats(checkpoint.dataset("normalization/scale"))),
      team(choice.team.value_or(0)) {
  is_merged = options.sync != Sync::none && !choice.team && (!choice.ensemble || choice.prefers_merged);
  if (choice.ensemble && !is_merged) team.reset();
  if (const std::string counter = "teams/0/counters/sync_merged_step";
      is_merged && checkpoint.hdf5_file().has(counter)) {
    double merged = 0;
    checkpoint.dataset(counter).read({0, 1}, hdf5::Type::float64, &merged);
    step = static_cast<Index>(merged);
  }
  const std::vector<ModelSpec> all = specs_in(checkpoint, options, std::ssize(scale));
  if (team >= std::ssize(all)) {
    throw bad_input("--team is {}, but {} holds {}, and they count from 0.", *team, file.url(),
                    counted(std::ssize(all), "team"));
  }
  teams = team ? rank_range(static_cast<int>(*team), 1) : rank_range(0, static_cast<int>(all.size()));
  for (const int number : teams) {
    specs.push_back(all[number]);
    weights.push_back(StoredWeights::in_hdf5(checkpoint.hdf5_file(), number, is_merged));
    weights.back().lora = all[number].lora();
    weights.back().base =
        base_in(hdf5::text_in(checkpoint.attributes(), kBasesAttribute), number + options.site_number());
  }
  describe_inputs();
}

void SavedModel::complete(const ModelChoice& choice) {
  if (!choice.base.empty() &&
      std::ranges::none_of(weights, [](const StoredWeights& one) { return one.lora.has_value(); }))
    throw bad_input("--base is for LoRA's adapters, but {} has none. Drop it.", file.url());
  if (!choice.tokenizer.empty() && !data.tokens)
    throw bad_input("--tokenizer is for language models, but {} is none. Drop it.", file.url());
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (weights[i].lora && choice.adapters == ModelChoice::refuse)
      throw bad_input("{} holds only LoRA's adapters, so it cannot be a base. Export the merged model first.",
                      file.url());
    if (weights[i].lora && choice.adapters == ModelChoice::merge) {
      weights[i] = merged_with_base(weights[i], specs[i], choice.base);
      specs[i] = specs[i].without_lora();
    }
    if (!choice.tokenizer.empty())
      weights[i].model_files = hub::with_given_tokenizer(weights[i].model_files, Location(choice.tokenizer));
  }
  if (data.tokens) describe_inputs();
}

std::string SavedModel::url_as_base() const {
  const std::optional<Location> folder = hub_folder_of(file);
  return without_secrets(absolute_url(folder ? folder->url() : file.url()));
}

std::vector<InputArray> SavedModel::inputs() const {
  if (data.schema.has_several_inputs) return data.schema.arrays;
  return specs.front().graph.empty() ? std::vector<InputArray>() : input_arrays_of(specs.front().graph);
}

void SavedModel::set_ignore_index(Index label) {
  data.ignore_index = label;
  if (data.own_loss) data.own_loss.masks_labels = masks_labels(data);
}

void SavedModel::set_context(Index context) {
  if (!data.tokens)
    throw bad_input("--context is for language models, but {} is none. Drop it.", description());
  for (ModelSpec& spec : specs) {
    if (spec.value("max-context").empty()) spec.config["max-context"] = {spec.value("context")};
    spec.config["context"] = {std::to_string(context)};
    spec.input_shape = {context};
    spec.build();  // It checks the context.
  }
  describe_inputs();
}

void SavedModel::describe_inputs() {
  data.tokens = token_format_of(specs.front());
  if (data.tokens) {
    data.task = TaskKind::language_model;
    data.tokens.text = hub::text_format_of(weights.front().model_files, url_as_base());
    offset.assign(data.tokens.context, 0);
    scale.assign(data.tokens.context, 1);
  }
  for (const ModelSpec& spec : specs)
    data.index_limit = std::max(data.index_limit, architecture_of(spec).index_limit(spec));
  data.normalize = options.normalize;
  // Of unlike teams, any that has a layout has the run's.
  data.layout = std::ranges::max(specs, {}, &ModelSpec::layout).sample_layout();
  data.schema.width = std::ssize(scale);
  data.schema.holds_bytes =
      options.normalize == Normalize::automatic && scale.at(0) != 1 && !data.schema.has_several_inputs;
  const Shape& outputs = data.own_loss.output_shape;
  if (data.task == TaskKind::regress && outputs.empty()) data.schema.label_width = specs.front().outputs;
  if ((data.schema.has_several_inputs && !fill_row(data.schema.arrays, data.schema.width)) ||
      (!outputs.empty() && (data.task != TaskKind::regress || data.schema.label_width < 1 ||
                            !is_split_of(outputs, {specs.front().outputs}))))
    throw bad_input("the data_schema of {} does not fit its model.", file.url());
}

std::string SavedModel::description() const {
  if (!step && architecture_of(specs.front()).is_imported) return file.url();
  if (!step) return fmt::format("the {} of {}", specs.front().model, file.url());
  return fmt::format("{} of {} (step {})",
                     is_merged ? "the merged weights"
                     : team    ? fmt::format("team {}", *team)
                               : "the ensemble of " + counted(std::ssize(teams), "team"),
                     file.url(), *step);
}

std::vector<std::string> SavedModel::files() const {
  const std::string run = parent_of(file.path()) + "/..";
  const bool is_in_run = path_exists(joined(run, kCheckpointsName));
  std::vector<std::string> paths = with_external_data(file.path());
  if (is_in_run) std::ranges::move(files_of_run(run), std::back_inserter(paths));
  if (hub_folder_of(file) || file_name(file.path()) == hub::kAdapterWeightsName)
    std::ranges::move(hub::files_in(parent_of(file.path())), std::back_inserter(paths));
  for (const StoredWeights& stored : weights) {
    if (!stored.base.url.empty()) paths.push_back(stored.base.url);
  }
  std::ranges::move(inputs_of_run(options, is_in_run ? run : ""), std::back_inserter(paths));
  return paths;
}

std::optional<LocalCopy> copy_of_weights_file(const Group& group, const std::string& url) {
  std::string found;
  on_first_rank(group, [&] { found = weights_file_named_by(url).value_or(""); });
  found = broadcast_value(group, found);
  return found.empty() ? std::nullopt : std::optional(copy_for_each_node(group, found));
}

SavedModel open_model(const ModelChoice& choice, const Console& console) {
  if (std::string published = read_if_exchange(choice); !published.empty())
    return completed(std::move(published), choice);
  if (const auto url = weights_file_named_by(choice.url)) return completed(LocalCopy(Location(*url)), choice);
  return completed(open_checkpoint(choice.url, choice.pick(), console), choice);
}

SavedModel open_model(const Group& group, const ModelChoice& choice, const Console& console) {
  if (std::string published = broadcast_result(group, [&] { return read_if_exchange(choice); });
      !published.empty())
    return run_collectively(group, [&] { return completed(std::move(published), choice); });
  if (const auto file = copy_of_weights_file(group, choice.url))
    return run_collectively(group, [&] { return completed(*file, choice); });
  const CheckpointReader checkpoint = open_checkpoint(group, choice.url, choice.pick(), console);
  return run_collectively(group, [&] { return completed(checkpoint, choice); });
}

}  // namespace codistill
