#include <utility>

#include "codistill/nn/ops.hpp"
#include "codistill/nn/passes.hpp"

namespace codistill {
namespace {

/// A parameter has one dtype, so it is bfloat16 only if all its readers take that.
void choose_parameter_dtypes(Graph& graph) {
  for (Parameter& parameter : graph.parameters()) parameter.dtype = DType::bfloat16;
  for (const Graph::Node& node : graph.nodes()) {
    for (std::size_t i = node.op->autocast().reads_bfloat16_weight ? 1 : 0; i < node.parameters.size(); ++i) {
      if (node.parameters[i] >= 0) graph.parameters()[node.parameters[i]].dtype = DType::float32;
    }
  }
  for (Parameter& parameter : graph.parameters()) {
    if (parameter.role == Parameter::statistic) parameter.dtype = DType::float32;
  }
}

DType compute_dtype(const Graph& graph, const Graph::Node& node) {
  const Autocast rule = node.op->autocast();
  if (rule.compute == Autocast::widest) {
    const auto is_narrow = [&](const Graph::Edge& input) {
      return graph.dtypes()[input.id] == DType::bfloat16;
    };
    return std::ranges::all_of(node.inputs, is_narrow) ? DType::bfloat16 : DType::float32;
  }
  if (rule.compute == Autocast::float32) return DType::float32;
  if (node.parameters.empty()) return DType::bfloat16;
  return node.parameters[0] < 0 ? DType::float32 : graph.parameters()[node.parameters[0]].dtype;
}

/// Rebuilds a graph's list of nodes, with the casts.
class Caster {
 public:
  explicit Caster(Graph& graph) : graph_(graph) {}

  void add(Graph::Node node) {
    const DType dtype = compute_dtype(graph_, node);
    for (Graph::Edge& input : node.inputs) {
      const DType own = graph_.dtypes()[input.id];
      if (own != dtype && own != DType::int32 && !node.op->autocast().converts_inputs)
        input.id = cast_of(input, dtype, node.block);
    }
    if (DType& output = graph_.dtypes()[node.output.id]; output != DType::int32) output = dtype;
    nodes_.push_back(std::move(node));
  }

  std::vector<Graph::Node> finish() {
    const Graph::Edge output = nodes_.back().output;
    if (graph_.dtypes()[output.id] != DType::float32) cast_of(output, DType::float32, Graph::Node::kNoBlock);
    return std::move(nodes_);
  }

  bool is_cast(int id) const { return id >= first_cast_; }

 private:
  /// All readers of a value share its cast.
  int cast_of(const Graph::Edge& value, DType dtype, int block) {
    const auto [entry, is_new] = casts_.emplace(value.id, graph_.value_count());
    if (is_new) {
      graph_.dtypes().push_back(dtype);
      nodes_.push_back(
          {.op = make_cast(), .inputs = {value}, .output = {entry->second, value.shape}, .block = block});
    }
    return entry->second;
  }

  Graph& graph_;
  int first_cast_ = graph_.value_count();
  std::vector<Graph::Node> nodes_;
  std::map<int, int> casts_;
};

/// Where a cast alone reads a tensor whose operator can write the other dtype, that operator does.
void fold_casts(Graph& graph, const Caster& caster) {
  const std::vector<int> readers = graph.count_readers();
  std::map<int, std::size_t> writers;  // Those that can, by value id.
  std::vector<Graph::Node> kept;
  for (Graph::Node& node : graph.nodes()) {
    const int source = node.inputs.front().id;
    if (caster.is_cast(node.output.id) && readers[source] == 1 && writers.contains(source)) {
      kept[writers[source]].output.id = node.output.id;
      continue;
    }
    if (node.op->autocast().converts_output) writers[node.output.id] = kept.size();
    kept.push_back(std::move(node));
  }
  graph.nodes() = std::move(kept);
}

}  // namespace

void autocast(Graph& graph) {
  choose_parameter_dtypes(graph);
  Caster caster(graph);
  for (Graph::Node& node : graph.nodes()) caster.add(std::move(node));
  graph.nodes() = caster.finish();
  fold_casts(graph, caster);
}

}  // namespace codistill
