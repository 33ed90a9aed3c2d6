#pragma once

#include "codistill/comm/group.hpp"
#include "codistill/data/loading/training_data.hpp"
#include "codistill/run/options/train_options.hpp"

namespace codistill {

/// The graphs of the teams whose --model is an ONNX file.
class OnnxModels {
 public:
  /// Collective. Rank 0 reads the files. Where one is gone, it takes the graph from the attributes of the
  /// `earlier` checkpoint.
  OnnxModels(const Group& world, const TrainOptions& options, const hdf5::Attributes& earlier);

  /// What the teams' models, these and the others, ask of the data. It refers to this object.
  InputNeeds input_needs() const;
  /// Of any team, for this data.
  ModelSpec spec_of(int team, const DataSpec& data, Index outputs) const;
  /// Only on rank 0.
  const Warnings& warnings() const { return warnings_; }

 private:
  std::string read_graph(int team, const hdf5::Attributes& earlier);
  bool has_channels(int team) const;

  std::vector<TrainOptions> teams_;
  std::vector<int> scales_bytes_;    ///< For each team.
  std::vector<std::string> graphs_;  ///< Empty for a built-in model.
  Warnings warnings_;
};

}  // namespace codistill
