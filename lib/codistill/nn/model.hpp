#pragma once

#include "codistill/nn/graph.hpp"

namespace codistill {

/// A graph, and where its parameters lie in the flat buffers of a team. The weights belong to the caller.
class Model {
 public:
  explicit Model(Graph graph, int team_size = 1, Arithmetic arithmetic = {},
                 Index bucket_size = ParameterLayout::kBucketSize);

  const Graph& graph() const { return graph_; }
  const ParameterLayout& layout() const { return layout_; }
  Arithmetic arithmetic() const { return arithmetic_; }
  Range range_of(int parameter) const { return ranges_[parameter]; }
  /// The first node that uses a bucket. Its backward pass completes the bucket's gradients.
  Index first_node_of(const ParameterLayout::Bucket& bucket) const {
    return nodes_of_layers_[bucket.layers.first];
  }

  void initialize(Floats weights, std::uint64_t seed) const;

 private:
  ParameterLayout lay_out(int team_size, Index bucket_size);

  Graph graph_;
  Arithmetic arithmetic_;
  std::vector<Index> nodes_of_layers_;
  ParameterLayout layout_;
  std::vector<Range> ranges_;
};

}  // namespace codistill
