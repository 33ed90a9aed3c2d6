#pragma once

#include "codistill/comm/topology.hpp"
#include "codistill/weights/saved_model.hpp"

namespace codistill {

/// The ranks that read one --init-from together, and whose weights they want from a file of several teams.
struct WeightReaders {
  Group ranks;
  int team;
  int teams;  ///< Such a file must have so many.
};

/// Whether read_initial_weights() sets every tensor of such a model, whatever the file holds. A language
/// model's last layer is its embedding too, without which the other weights mean nothing.
bool reads_every_tensor(const ModelSpec& spec);

/// Collective over the readers: reads a team's weights from what --init-from names. It objects where
/// they were trained under other `metadata`. A last layer of another shape or for other classes keeps the
/// values that it has. With LoRA, only adapters are read.
void read_initial_weights(const std::string& url, const WeightReaders& readers, const ModelSpec& spec,
                          const safetensors::Metadata& metadata, const Weights& weights,
                          const TrainOptions& options);

}  // namespace codistill
