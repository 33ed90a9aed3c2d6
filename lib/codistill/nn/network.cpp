#include "codistill/nn/network.hpp"

#include "codistill/core/heartbeat.hpp"

namespace codistill {
namespace {

Index arena_size(std::span<const Model> models, Mode mode) {
  Index size = 0;
  for (const Model& model : models) size = std::max(size, MemoryPlan(model.graph(), mode).size);
  return size;
}

Index workspace_size(std::span<const Model> models, Mode mode, Index max_batch) {
  Index size = 0;
  for (const Model& model : models)
    size = std::max(size, model.graph().workspace_size(max_batch, mode == Mode::training));
  return size;
}

}  // namespace

Network::Network(const Model& model, Mode mode, DeviceBuffer<float> arena, DeviceBuffer<float> workspace)
    : model_(model), plan_(model.graph(), mode), arena_(std::move(arena)), workspace_(std::move(workspace)) {
  if (!model.graph().constants().empty())
    constants_ = DeviceBuffer<float>::adopt("constants", model.graph().constants());
  call_.workspace = workspace_;
  call_.is_training = mode == Mode::training;
  call_.arithmetic = model.arithmetic();
}

Network::Network(const Model& model, Mode mode, Index max_batch, SumOverTeam sum_over_team)
    : Network(model, mode, {"activations", arena_size({&model, 1}, mode) * max_batch},
              {"workspace", workspace_size({&model, 1}, mode, max_batch)}) {
  call_.sum_over_team = std::move(sum_over_team);
}

Index Network::shared_arena_size(std::span<const Model> models) {
  return arena_size(models, Mode::inference);
}

double Network::bytes(std::span<const Model> models, Mode mode, Index max_batch) {
  const double activations = static_cast<double>(arena_size(models, mode)) * static_cast<double>(max_batch);
  double constants = 0;
  for (const Model& model : models) constants += static_cast<double>(model.graph().constants().size());
  // The workspace of an absurd model could overflow, and would not matter.
  return sizeof(float) *
         (activations + constants +
          (activations < 1e15 ? static_cast<double>(workspace_size(models, mode, max_batch)) : 0));
}

std::vector<Network> Network::sharing_memory(std::span<const Model> models, Index max_batch) {
  const DeviceBuffer<float> arena("activations", shared_arena_size(models) * max_batch);
  const DeviceBuffer<float> workspace("workspace", workspace_size(models, Mode::inference, max_batch));
  std::vector<Network> networks;
  for (const Model& model : models) networks.push_back({model, Mode::inference, arena, workspace});
  return networks;
}

Floats Network::in_arena(Index offset, Index sample_size, const Batch& batch) const {
  return offset == MemoryPlan::kOutside ? Floats()
                                        : arena_.subspan({offset * batch.rows, sample_size * batch.rows});
}

void Network::prepare_call(Index number, Floats weights, const Batch& batch, Floats outputs) {
  const Graph::Node& node = model_.graph().nodes()[number];
  const auto values_of = [&](const Graph::Edge& edge) {
    return in_arena(plan_.values[edge.id], element_count(edge.shape), batch);
  };
  call_.inputs.clear();
  for (const Graph::Edge& input : node.inputs) {
    call_.inputs.push_back({input.id == 0 ? batch.inputs : values_of(input), &input.shape});
  }
  const bool is_callers = plan_.values[node.output.id] == MemoryPlan::kOutside;
  call_.output = {is_callers ? outputs : values_of(node.output), &node.output.shape};
  call_.parameters.clear();
  for (const int parameter : node.parameters) {
    call_.parameters.push_back(parameter < 0 ? constants_.subspan(model_.graph().range_of_constant(parameter))
                                             : weights.subspan(model_.range_of(parameter)));
  }
  call_.batch = batch.rows;
  call_.saved = in_arena(plan_.saved[number].first, plan_.saved[number].count, batch);
  call_.grain_size = batch.grain_rows;
}

void Network::forward(Floats weights, const Batch& batch, Floats outputs, DropoutKey key) {
  const Graph& graph = model_.graph();
  call_.key = key;
  for (Index i = 0; i < std::ssize(graph.nodes()); ++i) {
    prepare_call(i, weights, batch, outputs.first(batch.rows * graph.output_size()));
    graph.nodes()[i].op->forward(call_);
    heartbeat();
  }
  if (call_.output.data() != outputs.data()) copy(call_.output, outputs);
}

void Network::backward(Floats weights, const Batch& batch, Floats grad_output, Floats gradients,
                       bool accumulate,
                       const std::function<void(const ParameterLayout::Bucket&)>& on_complete) {
  const Graph& graph = model_.graph();
  const auto gradient_of = [&](const Graph::Edge& edge) {
    return in_arena(plan_.gradients[edge.id], element_count(edge.shape), batch);
  };
  // The first node to reach a gradient writes it, and later ones add to it. So nothing needs zeroing.
  value_has_gradient_.assign(graph.value_count(), false);
  parameter_has_gradient_.assign(graph.parameters().size(), accumulate);
  auto bucket = model_.layout().buckets().rbegin();
  for (Index i = std::ssize(graph.nodes()) - 1; bucket != model_.layout().buckets().rend(); --i) {
    const Graph::Node& node = graph.nodes()[i];
    const bool is_last = &node == &graph.nodes().back();
    if (!is_last && plan_.gradients[node.output.id] == MemoryPlan::kOutside) continue;
    prepare_call(i, weights, batch, {});
    gradients_.output =
        is_last ? grad_output.first(batch.rows * graph.output_size()) : gradient_of(node.output);
    gradients_.inputs.clear();
    for (const Graph::Edge& input : node.inputs) {
      gradients_.inputs.push_back({gradient_of(input), value_has_gradient_[input.id]});
      value_has_gradient_[input.id] = true;
    }
    gradients_.parameters.clear();
    for (const int parameter : node.parameters) {
      Gradient& gradient = gradients_.parameters.emplace_back();
      if (!graph.is_trained(parameter)) continue;
      gradient = {gradients.subspan(model_.range_of(parameter)), parameter_has_gradient_[parameter]};
      parameter_has_gradient_[parameter] = true;
    }
    node.op->backward(call_, gradients_);
    heartbeat();
    if (i != model_.first_node_of(*bucket)) continue;
    if (on_complete) on_complete(*bucket);
    ++bucket;
  }
}

}  // namespace codistill
