#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codistill/checkpoint/source.hpp"
#include "codistill/train/saving/model_metadata.hpp"

namespace codistill {

/// What --checkpoint, --best and --team or --ensemble ask for.
struct ModelChoice {
  std::string url;
  Pick pick = Pick::newest;
  std::optional<Index> team = 0;  ///< Nothing for the ensemble of all.
};

/// A checkpoint, seen as the models in it. It needs no device.
struct SavedModel {
  SavedModel(CheckpointReader checkpoint, const ModelChoice& choice);

  /// All the values of a dataset, such as "normalization/scale".
  std::vector<float> values_of(const std::string& dataset) const;
  safetensors::Metadata meaning() const;
  /// "team 0 of run/checkpoints/checkpoint-000004.h5 (step 500)".
  std::string description() const;
  /// The local files that no output may replace: the checkpoint, and the rest of its run.
  std::vector<std::string> files() const;

  CheckpointReader reader;
  TrainOptions options;
  Shape widths;               ///< Inputs, hidden layers, outputs.
  std::optional<Index> team;  ///< Nothing for the ensemble.
  std::vector<int> teams;     ///< That one, or all.
};

}  // namespace codistill
