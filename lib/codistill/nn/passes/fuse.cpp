#include "codistill/nn/passes.hpp"

namespace codistill {

void fuse(Graph& graph) {
  const std::vector<int> readers = graph.count_readers();
  std::vector<Graph::Node> fused;
  for (Graph::Node& node : graph.nodes()) {
    const Graph::Edge& input = node.inputs.front();
    Graph::Node* before = fused.empty() ? nullptr : &fused.back();
    if (before != nullptr && before->output.id == input.id && readers[input.id] == 1 &&
        before->op->fuse(*node.op)) {
      // A pointwise node may have been given another view of the tensor.
      if (node.op->as_pointwise() == nullptr) before->output.shape = node.output.shape;
      before->output.id = node.output.id;
    } else {
      fused.push_back(std::move(node));
    }
  }
  graph.nodes() = std::move(fused);
}

}  // namespace codistill
