#pragma once

#include "codistill/nn/graph.hpp"
#include "codistill/nn/layout.hpp"

namespace codistill {

/// The values of the parameters whose role is `base`, by name.
struct BaseWeights {
  std::map<std::string, TypedSpan> tensors;
  std::shared_ptr<void> memory;
};

/// A graph, and where its trained parameters and running statistics lie in the flat buffers of a team.
class Model {
 public:
  explicit Model(Graph graph, int team_size = 1, BucketOptions options = {});

  const Graph& graph() const { return graph_; }
  const ParameterLayout& layout() const { return layout_; }
  /// All Weights of a model with LoRA share one base, which must be set before any is made.
  void set_base(std::shared_ptr<const BaseWeights> base) { base_ = std::move(base); }
  const BaseWeights* base() const { return base_.get(); }
  /// Empty for a frozen one.
  Range range_of(int parameter) const { return ranges_[parameter]; }
  /// The numbers of the parameters as files and hashes list them: first the trained ones, and then the
  /// others, but for the base.
  std::vector<int> stored_order() const;
  /// The values that are trained or frozen, as PyTorch counts them.
  Index parameter_count() const;
  /// The first node that uses a bucket. Its backward pass completes the bucket's gradients.
  Index first_node_of(const ParameterLayout::Bucket& bucket) const {
    return nodes_of_layers_[bucket.layers.first];
  }

 private:
  ParameterLayout lay_out(int team_size, BucketOptions options);

  Graph graph_;
  std::vector<Index> nodes_of_layers_;
  ParameterLayout layout_;
  std::vector<Range> ranges_;
  std::shared_ptr<const BaseWeights> base_;
};

}  // namespace codistill
