#include <cmath>
#include <numeric>

#include "codistill/nn/passes.hpp"

namespace codistill {
namespace {

/// For each node, the values in a sample that are written before it, and read by it or later.
std::vector<Index> sizes_across_cuts(const Graph& graph) {
  std::vector<std::size_t> last_reader(graph.value_count());
  for (std::size_t i = 0; i < graph.nodes().size(); ++i) {
    for (const Graph::Edge& input : graph.nodes()[i].inputs) last_reader[input.id] = i;
  }
  std::vector<Index> changes(graph.nodes().size() + 1);
  for (std::size_t i = 0; i + 1 < graph.nodes().size(); ++i) {
    const Graph::Edge& output = graph.nodes()[i].output;
    changes[i + 1] += element_count(output.shape);
    changes[last_reader[output.id] + 1] -= element_count(output.shape);
  }
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  return changes;
}

/// About √n blocks of √n nodes need the least memory (Chen et al., "Training Deep Nets with Sublinear Memory
/// Cost", 2016). Each cut goes where the least crosses it, within half a block.
void cut_into_blocks(Graph& graph) {
  const Index nodes = std::ssize(graph.nodes());
  const Index length = std::lround(std::sqrt(nodes));
  const std::vector<Index> sizes = sizes_across_cuts(graph);
  int block = 0;
  for (Index first = 0; first < nodes; ++block) {
    const Range cuts = Range{first + divide_up(length, 2), length}.overlap({0, nodes});
    const Index end =
        cuts.count < length
            ? nodes
            : std::min_element(sizes.begin() + cuts.first, sizes.begin() + cuts.end()) - sizes.begin();
    for (; first < end; ++first) graph.nodes()[first].block = block;
  }
}

}  // namespace

void recompute(Graph& graph) {
  const auto last_block = [&] {
    return std::ranges::max_element(graph.nodes(), {}, &Graph::Node::block)->block;
  };
  if (last_block() == Graph::Node::kNoBlock) cut_into_blocks(graph);
  // The last block's backward pass follows its forward pass at once, so it would gain nothing.
  const int last = last_block();
  for (Graph::Node& node : graph.nodes())
    node.is_recomputed = node.block != Graph::Node::kNoBlock && node.block < last;
}

}  // namespace codistill
