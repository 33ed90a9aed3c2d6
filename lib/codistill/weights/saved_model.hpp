#pragma once

#include "codistill/core/command_result.hpp"
#include "codistill/run/checkpoints/source.hpp"
#include "codistill/run/options/train_options.hpp"
#include "codistill/storage/safetensors.hpp"
#include "codistill/weights/stored_weights.hpp"

namespace codistill {

/// What --checkpoint, --best or --last, and --team or --ensemble ask for.
struct ModelChoice {
  std::string url;
  bool best = false;
  bool last = false;
  std::optional<Index> team;  ///< Without one, the merged weights of a --sync run, and otherwise team 0's.
  bool ensemble = false;
  bool prefers_merged = false;  ///< Over the ensemble.
  std::string exchange_key = {};
  std::string base = {}, tokenizer = {};
  /// What to do with a file that holds only LoRA's adapters.
  enum Adapters { merge, keep, refuse } adapters = merge;

  Pick pick() const { return best ? Pick::best : last ? Pick::newest : Pick::best_or_newest; }
};

/// A key of weights_metadata() that serves to compare two runs. No export has it.
inline constexpr const char* kTargetScaling = "target_scaling";

/// What a model's weights take for granted, as an export states it: the activation, the normalisation, and
/// the classes and columns. Equal texts mean the same.
safetensors::Metadata weights_metadata(const ModelSpec& spec, const DataSpec& data,
                                       const std::vector<float>& offset, const std::vector<float>& scale);

/// Throws if such metadata shows that the weights are for other Architecture::unshaped_options.
void require_same_arithmetic(const safetensors::Metadata& stored, const std::string& source,
                             const ModelSpec& spec);

/// A checkpoint, a safetensors file or an ONNX file, seen as the models in it. It needs no device.
struct SavedModel {
  SavedModel(const CheckpointReader& checkpoint, const ModelChoice& choice);
  /// One that `export` wrote, that of a Hugging Face folder, an ONNX file, or a state_dict that an
  /// architecture recognises.
  SavedModel(const LocalCopy& weights_file, const ModelChoice& choice);

  /// What published_model() has found in an exchange, as a file's bytes.
  SavedModel(std::string published, const ModelChoice& choice);

  /// A state_dict, or an ONNX file from elsewhere, does not say how its inputs are scaled. Its model takes
  /// this table's samples as the config of timm or transformers beside it says, or else as --normalize auto
  /// would.
  bool knows_inputs() const { return !scale.empty(); }
  void take_inputs_from(const TableInfo& table, FeatureRange range);
  /// Nor does such an ONNX file say what its outputs mean. With `automatic`, they are logits if they
  /// outnumber these labels, and else quantities. The inputs must be known.
  bool knows_task() const { return data.task != TaskKind::automatic; }
  void take_task(TaskKind task, const Schema& labels);

  /// Those of a model from an ONNX file.
  std::vector<InputArray> inputs() const;
  void set_ignore_index(Index label);

  /// Bad input unless it is a language model that has so many positions.
  void set_context(Index context);

  /// Applies the choice's --base and --tokenizer, and its rule for adapters.
  void complete(const ModelChoice& choice);
  /// Its Hugging Face folder, or else its file.
  std::string url_as_base() const;

  /// Of the first of `teams`.
  safetensors::Metadata metadata() const { return weights_metadata(specs.front(), data, offset, scale); }
  /// "team 0 of run/checkpoints/checkpoint-000004.h5 (step 500)".
  std::string description() const;
  /// The local files that no output may replace: the checkpoint, the rest of its run, and all that the run
  /// reads.
  std::vector<std::string> files() const;

  LocalCopy file;
  std::optional<Index> step;  ///< A state_dict has none.
  bool is_merged = false;
  bool reads_bytes = false;  ///< The run began when text was never tokenised, and no --tokenizer is given.
  TrainOptions options;
  DataSpec data;
  std::vector<float> offset, scale;    ///< Of the normalisation.
  std::optional<Index> team;           ///< Nothing for the ensemble.
  std::vector<int> teams;              ///< That one, or all.
  std::vector<ModelSpec> specs;        ///< One for each of `teams`.
  std::vector<StoredWeights> weights;  ///< The same.

 private:
  void read_export_metadata();
  void take_model_of_base(const ModelChoice& choice);
  void describe_inputs();
  void number_classes();
};

SavedModel open_model(const ModelChoice& choice, const Console& console);
/// Collective.
SavedModel open_model(const Group& group, const ModelChoice& choice, const Console& console);

/// Collective. Nothing unless the URL names a safetensors or an ONNX file.
std::optional<LocalCopy> copy_of_weights_file(const Group& group, const std::string& url);

/// With the normalisation and the softmax inside.
void write_onnx(const SavedModel& model, const safetensors::Metadata& metadata, const std::string& path);
void write_gguf(const SavedModel& model, const std::string& path);

/// All of `codistill export`. It needs neither MPI nor a device. A choice that keeps adapters gives PEFT's
/// folder.
CommandResult export_model(const ModelChoice& choice, const std::string& output, const std::string& accepted);

}  // namespace codistill
