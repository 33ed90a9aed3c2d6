#include "codistill/weights/saved_model.hpp"

#include <list>

#include "codistill/core/json.hpp"
#include "codistill/core/little_endian.hpp"
#include "codistill/core/text.hpp"
#include "codistill/models/architecture.hpp"
#include "codistill/models/hub_folder.hpp"
#include "codistill/models/onnx.hpp"
#include "codistill/nn/model.hpp"
#include "codistill/storage/output_file.hpp"
#include "codistill/storage/url.hpp"
#include "codistill/text/text_format.hpp"
#include "codistill/weights/adapters.hpp"
#include "codistill/weights/model_files.hpp"
#include "codistill/weights/shards.hpp"
#include "codistill/weights/target_layer.hpp"

namespace codistill {
namespace {

constexpr const char* kFormatKey = "codistill_format";

safetensors::Metadata export_metadata(const SavedModel& model) {
  const ModelSpec& spec = model.specs.front();
  safetensors::Metadata metadata = model.metadata();
  metadata.erase(kTargetScaling);
  if (const auto own = architecture_of(spec).metadata) metadata.merge(own(spec));
  metadata.insert({{"format", "pt"},  // Loaders of the PyTorch world look for it.
                   {kFormatKey, "1"},
                   {"architecture", spec.model},
                   {"models", specs_to_json({spec})},
                   {"task", name_of(model.data.task)},
                   {"data_schema", hdf5::text_in(model.data.attributes(), "data_schema")},
                   {"normalize", normalize_names().at(static_cast<std::size_t>(model.data.normalize))},
                   {"team", std::to_string(model.teams.front())},
                   {"step", std::to_string(model.step.value_or(0))}});
  return metadata;
}

/// A state_dict has one beside each running variance. PyTorch reads it only where batch norm has no momentum.
std::vector<safetensors::Entry> batch_counters(const Graph& graph) {
  std::vector<safetensors::Entry> counters;
  for (const TensorSpec& tensor : graph.parameters()) {
    if (tensor.name.ends_with(".running_var"))
      counters.push_back(
          {tensor.name.substr(0, tensor.name.rfind('.')) + safetensors::kBatchCounter, {}, "I64"});
  }
  return counters;
}

void write_values(const StoredWeights& stored, const std::string& name, const OpenFile& to) {
  for (const Range piece : hdf5::pieces_of({0, element_count(stored.shape_of(name))}, hdf5::Type::float32))
    to.write_values(stored.read(name, piece));
}

void apply_target_scaling(const SavedModel& model, const Model& built, StoredWeights& stored,
                          safetensors::Metadata& metadata) {
  const TargetScaling& scaling = model.data.targets;
  if (const std::string layer = target_layer_of(model.specs.front(), built.graph()); !layer.empty()) {
    stored = with_scaling_in(layer, scaling, stored);
    metadata[kTargetLayer] = layer;
    return;
  }
  metadata["target_offset"] = json_text(scaling.offsets);
  metadata["target_scale"] = json_text(scaling.scales);
}

/// A Hugging Face folder stores a tied tensor once. load_state_dict wants it under each of its names.
void prepare_weights(const SavedModel& model, const Model& built, const OutputFile& output,
                     bool with_tied_names) {
  StoredWeights stored = model.weights.front();
  const ModelSpec& spec = model.specs.front();
  safetensors::Metadata metadata = export_metadata(model);
  if (model.data.targets) apply_target_scaling(model, built, stored, metadata);
  TensorNames names = match_tensors(stored, spec, built);
  // The counters come first, where they are aligned.
  std::vector<safetensors::Entry> tensors = batch_counters(built.graph());
  for (const int number : built.stored_order()) {
    const TensorSpec& tensor = built.graph().parameters()[number];
    require_shape(stored, names[tensor.name], tensor.shape);
    tensors.push_back({tensor.name, tensor.shape});
  }
  for (const auto& [name, shared] : with_tied_names ? architecture_of(spec).tied_tensors : TensorNames()) {
    if (!names.contains(name)) tensors.push_back({name, stored.shape_of(names[name] = names.at(shared))});
  }
  const auto constants_of = architecture_of(spec).constant_tensors;
  const auto constants =
      constants_of != nullptr ? constants_of(spec) : std::map<std::string, ConstantTensor>();
  for (const auto& [name, constant] : constants) tensors.push_back({name, constant.shape});
  output.prepare([&](const OpenFile& file) {
    std::vector<safetensors::Entry> named = tensors;
    for (safetensors::Entry& tensor : named) tensor.name = architecture_of(spec).name_in_exports(tensor.name);
    file.write(safetensors::format_header(named, metadata));
    for (const auto& tensor : tensors) {
      if (tensor.type == "I64") {
        file.write(to_little_endian(model.step.value_or(0)));
      } else if (constants.contains(tensor.name)) {
        file.write_values(constants.at(tensor.name).values);
      } else {
        write_values(stored, names.at(tensor.name), file);
      }
    }
  });
}

void prepare_adapters(const StoredWeights& adapter, const OutputFile& output) {
  std::vector<safetensors::Entry> tensors;
  for (const TensorSpec& tensor : adapter.tensors)
    tensors.push_back({std::string(kPeftPrefix) + tensor.name, tensor.shape});
  output.prepare([&](const OpenFile& file) {
    file.write(safetensors::format_header(tensors, {{"format", "pt"}, {kBaseHashKey, adapter.base.hash}}));
    for (const TensorSpec& tensor : adapter.tensors) write_values(adapter, tensor.name, file);
  });
}

/// The tokenizer's files come along only if the base's would give other tokens.
std::map<std::string, std::string> files_of_adapter(const SavedModel& model) {
  const StoredWeights& stored = model.weights.front();
  const std::string of_base = stored.base.url.empty() ? "" : model_files_of(stored.base.url);
  bool has_own = !model.options.tokenizer.empty();
  if (!of_base.empty() && model.data.tokens.text->has_tokenizer()) {
    const auto base = hub::text_format_of(of_base, stored.base.url);
    failure_of([&] {
      has_own = !base->has_same_vocabulary(*model.data.tokens.text) ||
                base->document_hash() != model.data.tokens.text->document_hash();
    });
  }
  std::map<std::string, std::string> files;
  if (has_own) files = hub::files_to_export(model.specs.front(), stored.model_files);
  files.erase(hub::kConfigName);
  files[hub::kAdapterConfigName] = format_peft_config(stored, model.specs.front());
  return files;
}

/// A downloaded model may be the only copy, or the base of some run. `key` is in all files that we write.
void refuse_foreign_weights(const Location& file, const char* key) {
  if (!file.exists()) return;
  bool is_ours = true;
  failure_of([&] { is_ours = open_safetensors(file.open(), file.url()).metadata.contains(key); });
  if (!is_ours)
    throw bad_input("--output would overwrite {}, which is no export. Choose another folder.", file.url());
}

/// For a model that has kept its adapters, that is PEFT's folder.
void write_hub_folder(const SavedModel& model, const Model& built, const std::string& folder) {
  const ModelSpec& spec = model.specs.front();
  if (architecture_of(spec).write_hub_config == nullptr) {
    throw bad_input(
        "--output ends in /, which asks for a Hugging Face folder, but transformers has no {} like ours. "
        "Name a .safetensors file.",
        spec.model);
  }
  const StoredWeights& stored = model.weights.front();
  const auto files = stored.lora ? files_of_adapter(model) : hub::files_to_export(spec, stored.model_files);
  if (const auto others = hub::other_companions_in(Location(folder), files); !others.empty()) {
    throw bad_input(
        "{} holds {}, which did not come with this model, and which transformers would load with it. Export "
        "to a new folder, and copy there what belongs to the model.",
        folder, format_list(others));
  }
  refuse_foreign_weights(Location(folder) / hub::kWeightsName, kFormatKey);
  refuse_foreign_weights(Location(folder) / hub::kAdapterWeightsName, kBaseHashKey);
  // No file is replaced until all are on the disk, so that a full one leaves the folder as it was.
  const std::vector<std::string> inputs = model.files();
  std::list<OutputFile> outputs;
  stored.lora
      ? prepare_adapters(stored, outputs.emplace_back(folder + hub::kAdapterWeightsName, inputs))
      : prepare_weights(model, built, outputs.emplace_back(folder + hub::kWeightsName, inputs), false);
  for (const auto& named : files)
    outputs.emplace_back(folder + named.first, inputs).prepare([&](const OpenFile& file) {
      file.write(named.second);
    });
  for (const OutputFile& output : outputs) output.publish();
}

}  // namespace

CommandResult export_model(const ModelChoice& choice, const std::string& output,
                           const std::string& accepted) {
  for (const char* ending : {".pt", ".pth", ".h5"}) {
    if (lower_case(output).ends_with(ending))
      throw bad_input(
          "--output ends in {}, but export writes safetensors. Name it NAME.safetensors, and read it with "
          "safetensors.torch.load_file.",
          ending);
  }
  const Console console(true);
  SavedModel model = open_model(choice, console);
  const bool is_adapter = choice.adapters == ModelChoice::keep;
  if (is_adapter && !model.weights.front().lora)
    throw bad_input("--adapter is for a run with --lora, but {} has no adapters. Drop it.",
                    model.description());
  if (is_adapter && !output.ends_with('/'))
    throw bad_input("--adapter writes PEFT's folder, so end --output in /.");
  if (!choice.base.empty()) model.weights.front().base.url = without_secrets(absolute_url(choice.base));
  if (const std::string& base = model.weights.front().base.url;
      is_adapter && (base.empty() || base.ends_with(".h5")))
    console.warn("PEFT will not find the base by itself. Name its Hugging Face folder with --base.");
  if (!model.knows_inputs())
    throw bad_input("{} is a plain {}, so there is nothing to export. Give a checkpoint or a run folder.",
                    model.file.url(),
                    architecture_of(model.specs.front()).is_imported ? "ONNX file" : "state_dict");
  const Model built(model.specs.front().build());
  if (is_onnx_name(output)) {
    write_onnx(model, export_metadata(model), output);
  } else if (lower_case(output).ends_with(".gguf")) {
    write_gguf(model, output);
  } else if (output.ends_with('/')) {
    write_hub_folder(model, built, output);
  } else {
    if (model.data.targets && target_layer_of(model.specs.front(), built.graph()).empty()) {
      require_accepted(
          {{"the module would give scaled targets, to be multiplied by the metadata's target_scale and added "
            "to its target_offset. Export to NAME.onnx, which has that inside.",
            Objection::scaled_targets}},
          accepted);
    }
    const OutputFile file(output, model.files());
    prepare_weights(model, built, file, true);
    file.publish();
    if (model.data.tokens && file_name(output).find('.') == std::string::npos)
      console.info("{0} is one safetensors file. For a Hugging Face folder, write {0}/.", printable(output));
  }
  const Index parameters = is_adapter ? built.layout().parameter_count() : built.parameter_count();
  return {fmt::format("Wrote {}: {}, from {}.", printable(output), counted(parameters, "parameter"),
                      printable(model.description())),
          json_text({{"output", output},
                     {"parameters", parameters},
                     {"checkpoint", model.file.url()},
                     {"step", model.step.value_or(0)},
                     {"team", model.teams.front()}},
                    2)};
}

}  // namespace codistill
