#pragma once

#include "codistill/comm/group.hpp"
#include "codistill/data/loading/training_data.hpp"
#include "codistill/run/options/train_options.hpp"

namespace codistill {

/// A graph's inputs, before any data is seen.
std::vector<InputArray> input_arrays_of(const std::string& graph);

/// Where the several inputs of a model lie in a row of these arrays, and how it takes each.
std::vector<RowPart> parts_of_inputs(const ModelSpec& spec, const std::vector<InputArray>& arrays);

/// The graphs of the teams whose --model is an ONNX file, and that of --loss.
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
  void add_needs_of_loss(InputNeeds& needs) const;

  std::vector<TrainOptions> teams_;
  std::vector<int> scales_bytes_;    ///< For each team.
  std::vector<std::string> graphs_;  ///< Empty for a built-in model.
  std::string loss_graph_;
  std::string activation_of_run_;  ///< The graph in a checkpoint has lost its final sigmoid or softmax.
  Warnings warnings_;
};

}  // namespace codistill
