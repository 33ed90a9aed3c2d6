#pragma once

#include "codistill/core/console.hpp"
#include "codistill/models/architecture.hpp"
#include "codistill/nn/weights.hpp"
#include "codistill/storage/hdf5_file.hpp"
#include "codistill/storage/local_copy.hpp"

namespace codistill {

/// The frozen model below some adapters.
struct BaseReference {
  std::string url;
  std::string hash;  ///< Empty for an adapter from elsewhere, which does not tell.
};

/// One model's tensors in a file, by name.
struct StoredWeights : StoredModel {
  /// Those below /teams/TEAM/model. There may be none.
  /// With `merged`, the result of the last merge takes the place of the team's own tensors, if the file has
  /// one.
  static StoredWeights in_hdf5(const hdf5::File& file, int team, bool merged);
  /// A safetensors or an ONNX file, or the index of a folder's shards.
  static StoredWeights in_file(const LocalCopy& file);

  /// Some elements of a tensor, in row-major order.
  std::function<std::vector<float>(const std::string& name, Range elements)> read;
  bool is_hdf5 = false;  ///< Such a file must name the tensors as the model does.
  std::string model_files =
      {};  ///< The config and the tokenizer's files that came with them, as a checkpoint keeps them.
  std::string graph = {};         ///< Of an ONNX file.
  bool scales_bytes = false;      ///< As in OnnxFile.
  std::optional<Lora> lora = {};  ///< With it, the tensors are only the adapters.
  BaseReference base = {};
};

/// For each of the model's tensors, the stored one, whose shape may differ. Bad input if they are other
/// tensors.
TensorNames match_tensors(const StoredWeights& stored, const ModelSpec& spec, const Model& model,
                          bool may_lack_last_layer = false);

/// The tensors of the model's last layer, if the stored ones are missing, differ in their shapes or are
/// `for_other_classes`. Otherwise none.
std::vector<std::string> unfitting_last_layer(const StoredWeights& stored, const TensorNames& names,
                                              const Model& model, bool for_other_classes);

void require_shape(const StoredWeights& stored, const std::string& name, const Shape& shape);

/// Shows a tensor to `take` in pieces, each with its range. Values that are not finite are bad input.
void read_in_pieces(const StoredWeights& stored, const std::string& name,
                    const std::function<void(Range, std::span<const float>)>& take);

/// Fills all tensors but those to `keep`. One that `names` lacks becomes 0. Another shape is bad input.
/// Returns the hash of what it has read, as Weights::hash() would give it without rounding.
std::uint64_t load_weights(const StoredWeights& stored, const TensorNames& names, const Weights& weights,
                           const Console& console, const std::vector<std::string>& keep = {});

/// The folder, if the file is the weights of one whose config.json describes a language model.
std::optional<Location> hub_folder_of(const LocalCopy& safetensors_file);

/// The safetensors or ONNX file that a user means by this URL: that file, or the weights in a folder as
/// the Hugging Face hub or PEFT leaves it. Nothing for anything else, but a file of torch.save is bad input.
std::optional<std::string> weights_file_named_by(const std::string& url);

}  // namespace codistill
