#pragma once

#include "codistill/weights/saved_model.hpp"

// What the weights that a run starts from say about the data that they expect.
namespace codistill {

/// From the config of timm or the preprocessor_config.json of transformers, beside a file of weights.
std::optional<RecordedNormalization> pixel_normalization_beside(const std::string& weights_url);

struct LoadedWeights {
  /// Of the first team that has any. The default is for random weights. Whatever cannot be read counts as
  /// recording nothing: reading the weights themselves will explain the fault.
  static LoadedWeights of(const TrainOptions& options);
  /// Of the run itself, which keeps the scalings that it began with.
  static LoadedWeights of_resumed(const TrainOptions& options, const hdf5::Attributes& earlier);

  std::string serialized() const;
  static LoadedWeights from_serialized(const std::string& text);

  bool is_pretrained = false;          ///< A model of Hugging Face or timm.
  std::optional<Normalize> normalize;  ///< Nothing for random weights.
  RecordedNormalization normalization;
  bool may_scale_targets = true;  ///< Unless they may predict targets in the data's units.
  TargetScaling targets;
};

}  // namespace codistill
