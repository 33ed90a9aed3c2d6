#pragma once

#include <map>

#include "codistill/models/gguf_model.hpp"
#include "codistill/models/model_spec.hpp"
#include "codistill/nn/stored_model.hpp"

namespace codistill {

/// For each of a model's tensors, the name that it has in a file.
using TensorNames = std::map<std::string, std::string>;

/// What the rest of the program knows about one architecture.
struct Architecture {
  std::string name;  ///< The value of --model.
  /// Like forward() in PyTorch: from the input to the logits, or to a regression's outputs.
  Value (*forward)(Value x, const ModelSpec& spec);
  /// "784-256-10", for the banner and for messages.
  std::string (*describe)(const ModelSpec& spec);
  /// Its own options, with the given values: bind_config of models/config.hpp. Any other is refused.
  Options (*options)(const ModelOptions& given);

  bool uses(const std::string& option) const;
  std::string name_in_exports(const std::string& tensor) const {
    return exported_name != nullptr ? exported_name(tensor) : tensor;
  }

  // The rest are optional.
  /// Whether it needs the layout of a sample. Its inputs are then normalised by channel.
  bool has_channels = false;
  /// Whether it takes [context] tokens, and gives the logits of the next at each position. Its last node is
  /// its head, and it has the options of LanguageModelConfig.
  bool is_language_model = false;
  /// Options that change what given weights compute, but show in no tensor's shape.
  std::vector<std::string> unshaped_options = {};
  /// Whether its linear layers' weights are [in, out], as in transformers' Conv1D.
  bool has_transposed_weights = false;
  /// Unless it is 0, the default --batch-size for a model from a folder.
  Index fine_tuning_batch_size = 0;
  /// Whether its graph and its first weights come from the file that --model names. `forward` then applies
  /// --freeze itself, and fits the outputs to labels of any shape.
  bool is_imported = false;
  /// The option that gives it another norm than batch norm.
  std::string without_batch_norm = {};
  /// Throws for sizes that do not fit together.
  void (*check)(const ModelOptions& options) = nullptr;
  /// A sentence on each option that is set but has no effect.
  std::vector<std::string> (*warnings)(const ModelOptions& options) = nullptr;
  /// Unless it gives 0, the inputs are whole numbers below that, which must not be scaled.
  Index (*index_limit)(const ModelSpec& spec) = [](const ModelSpec& /*spec*/) { return Index{0}; };
  /// Where the model itself says which axis is the channels: the layout in which it takes samples of this
  /// shape.
  SampleLayout (*layout_for)(const ModelSpec& spec, const Shape& found) = nullptr;
  /// Where an export names a tensor otherwise than the model does: that name.
  std::string (*exported_name)(const std::string& name) = nullptr;
  /// What it adds to the metadata of an export.
  std::map<std::string, std::string> (*metadata)(const ModelSpec& spec) = nullptr;
  /// Matches the tensors of a file that names them otherwise, or throws. Those that it leaves out start at 0.
  TensorNames (*match_tensors)(const std::vector<TensorSpec>& stored, const ModelSpec& spec,
                               const std::string& source) = nullptr;
  /// Or, where each name tells enough: the model's tensor that a stored one stands for.
  std::string (*tensor_name)(const std::string& stored) = nullptr;
  /// Further names that PyTorch's state_dict has, each with the tensor that it shares, unless the model has
  /// one of that name.
  TensorNames tied_tensors = {};
  /// Further tensors of that state_dict, which are constants of the graph.
  std::map<std::string, ConstantTensor> (*constant_tensors)(const ModelSpec& spec) = nullptr;
  /// Whether a file that has no ModelSpec is of this architecture. If so, it fills in what the file shows.
  bool (*recognize)(const StoredModel& stored, ModelSpec& spec) = nullptr;
  /// For a Hugging Face folder whose model_type is `hub_type`: from its config.json to the options, with
  /// --model among them, and back.
  /// Settings of the `original` text that no option stands for are kept.
  std::string hub_type = {};
  Settings (*read_hub_config)(const std::string& json, const std::string& source) = nullptr;
  std::string (*write_hub_config)(const ModelSpec& spec, const std::string& original) = nullptr;
  /// Where `transformers` names the tensors otherwise than the model does: the model's name for one.
  std::string (*name_of_hub_tensor)(const std::string& stored) = nullptr;
  /// Throws for a model that llama.cpp would compute otherwise.
  GgufModel (*describe_in_gguf)(const ModelSpec& spec) = nullptr;
};

/// The built-in ones.
const std::vector<Architecture>& all_architectures();
const Architecture& architecture_of(const ModelOptions& options);
/// The value of --model that messages suggest for text.
const std::string& suggested_language_model();
/// As much of its ModelSpec as a file without one shows, if an architecture recognises it.
std::optional<ModelSpec> recognize_model(const StoredModel& stored);

}  // namespace codistill
