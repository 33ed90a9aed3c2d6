#include "codistill/nn/network.hpp"

#include <fmt/ranges.h>

#include <set>
#include <stdexcept>

#include "codistill/compute/strided_gemm.hpp"
#include "codistill/core/heartbeat.hpp"
#include "codistill/core/profile.hpp"

namespace codistill {
namespace {

Index arena_bytes(std::span<const Model> models, Mode mode) {
  Index bytes = 0;
  for (const Model& model : models) bytes = std::max(bytes, MemoryPlan(Schedule(model, mode)).bytes);
  return bytes;
}

WorkspaceQuery query_of(const Graph& graph, const Graph::Node& node, Mode mode, BatchLimit limit) {
  const Index batch = limit.rows;
  const bool is_head = graph.has_head() && &node == &graph.nodes().back();
  return {.batch = is_head ? graph.chunk_rows(batch) : batch,
          .is_training = mode == Mode::training,
          .input_dtype = graph.dtypes()[node.inputs.front().id],
          .output_dtype = graph.dtypes()[node.output.id],
          .output_size = is_head ? graph.chunk_size(batch) : batch * element_count(node.output.shape),
          .documents = limit.documents};
}

Index workspace_size(const Graph& graph, Mode mode, BatchLimit limit) {
  Index size = 0;
  for (const Graph::Node& node : graph.nodes())
    size = std::max(size, node.op->workspace_size(query_of(graph, node, mode, limit)));
  return size;
}

bool can_take_head_loss(const Graph& graph) {
  return !detail::device_is_host() && graph.has_head() && graph.nodes().back().op->takes_padded_output();
}

/// The size is 0 without a head.
Schedule::Buffer head_input_of(const Graph& graph) {
  const Graph::Edge& input = graph.nodes().back().inputs.front();
  return {graph.has_head() ? element_count(input.shape) : 0, graph.dtypes()[input.id]};
}

}  // namespace

Network::Scratch::Scratch(std::span<const Model> models, Mode mode, BatchLimit limit) {
  // An absurd model is only counted, and its sizes must not overflow meanwhile.
  constexpr double kAbsurd = 4e18;
  const double bytes = static_cast<double>(arena_bytes(models, mode)) * static_cast<double>(limit.rows);
  arena = {"activations", static_cast<Index>(std::min(bytes, kAbsurd))};
  Index size = 0;
  for (const Model& model : models)
    size = std::max(size, bytes < kAbsurd / 1000 ? workspace_size(model.graph(), mode, limit) : 0);
  workspace = {"workspace", size};
}

Network::Network(const Model& model, Mode mode, BatchLimit limit, Scratch scratch)
    : model_(model), schedule_(model, mode), plan_(schedule_), scratch_(std::move(scratch)) {
  const Graph& graph = model.graph();
  if (!graph.constants().empty()) constants_ = DeviceBuffer<float>::adopt("constants", graph.constants());
  if (graph.has_head()) {
    head_input_shape_ = {graph.nodes().back().inputs.front().shape.back()};
    head_output_shape_ = {graph.output_width()};
  }
  if (mode == Mode::training) {
    own_outputs_ = {"outputs", can_take_head_loss(graph)
                                   ? graph.chunk_rows(limit.rows) * padded_width(graph.output_width())
                                   : graph.chunk_size(limit.rows)};
  } else {
    head_input_ = {"the head's input", head_input_of(graph).size * limit.rows, head_input_of(graph).dtype};
  }
  call_.workspace = scratch_.workspace;
  call_.is_training = mode == Mode::training;
}

Network::Network(const Model& model, Mode mode, BatchLimit limit, SumOverTeam sum_over_team)
    : Network(model, mode, limit, Scratch({&model, 1}, mode, limit)) {
  call_.sum_over_team = std::move(sum_over_team);
}

std::vector<Network> Network::sharing_memory(std::span<const Model> models, BatchLimit limit) {
  const Scratch scratch(models, Mode::inference, limit);
  std::vector<Network> networks;
  for (const Model& model : models) networks.push_back({model, Mode::inference, limit, scratch});
  return networks;
}

Index Network::shared_bytes(std::span<const Model> models) {
  Index bytes = arena_bytes(models, Mode::inference);
  for (const Model& model : models)
    bytes += head_input_of(model.graph()).size * size_of(head_input_of(model.graph()).dtype);
  return bytes;
}

void Network::start(const Weights& weights, const Batch& batch) {
  const Graph& graph = model_.graph();
  batch_ = batch.rows;
  call_.documents = batch.documents;
  full_rows_ = batch.documents.are_packed() ? divide_up(batch.documents.tokens, graph.input_size()) : batch_;
  const auto fits = [&](const ConstTypedSpan& given, const InputSpec& wanted) {
    return given.dtype() == wanted.dtype && given.size() >= size_in_batch(element_count(wanted.shape));
  };
  if (!std::ranges::equal(batch.inputs, graph.inputs(), fits))
    throw std::logic_error("a batch does not have the graph's inputs");
  weights_ = &weights;
  inputs_ = batch.inputs;
  cache_ = batch.cache;
  call_.cache = {};
  run({0, schedule_.chunked.first});
}

void Network::write_outputs(Range rows, Floats outputs) {
  chunk_ = rows;
  const Graph& graph = model_.graph();
  is_in_head_ = graph.has_head();
  outputs_ = {{outputs.data(), head_loss_ != nullptr ? head_input_of(graph).dtype : DType::float32},
              is_in_head_ ? rows.count * head_output_shape_.back() : batch_ * graph.output_size()};
  run(schedule_.chunked);
  is_in_head_ = false;
}

void Network::infer(const Weights& weights, const Batch& batch, Floats outputs) {
  start(weights, batch);
  write_outputs({0, size_in_batch(model_.graph().output_rows(1))}, outputs);
}

void Network::run_pass(const Weights& weights, const Batch& batch, DropoutKey key, const Loss& loss,
                       const GradientSink* sink, const HeadLoss& head_loss) {
  const Graph& graph = model_.graph();
  head_loss_ = head_loss && can_take_head_loss(graph) ? &head_loss : nullptr;
  head_output_shape_ = {head_loss_ != nullptr ? padded_width(graph.output_width()) : graph.output_width()};
  call_.key = key;
  loss_ = &loss;
  sink_ = sink;
  start(weights, batch);
  const Range rows{0, size_in_batch(graph.output_rows(1))};
  if (rows.count == 0) write_outputs(rows, own_outputs_);  // It zeroes the gradients.
  // The same memory holds twice the rows in bfloat16.
  const bool is_narrow = head_loss_ != nullptr && head_input_of(graph).dtype == DType::bfloat16;
  for (const Range chunk : rows.blocks(graph.chunk_rows(full_rows_) * (is_narrow ? 2 : 1)))
    write_outputs(chunk, own_outputs_);
  run({schedule_.chunked.end(), std::ssize(schedule_.steps) - schedule_.chunked.end()});
}

void Network::run(Range steps) {
  for (const Schedule::Step& step : std::span(schedule_.steps).subspan(steps.first, steps.count)) {
    if (sink_ == nullptr && step.kind != Schedule::Step::forward && step.kind != Schedule::Step::loss)
      continue;
    if (step.kind == Schedule::Step::loss) {
      if (!step.inputs.empty()) cast(buffer(step.inputs.front()), outputs_);
      if (head_loss_ != nullptr) {
        (*head_loss_)({chunk_, outputs_, model_.graph().output_width(), head_output_shape_.back()});
      } else if (loss_ != nullptr) {
        (*loss_)(chunk_, outputs_.floats());
      }
    } else if (step.kind == Schedule::Step::reduce) {
      if (sink_->on_complete) sink_->on_complete(model_.layout().buckets()[step.index]);
    } else if (step.kind == Schedule::Step::input_gradient) {
      sink_->on_input_gradient(buffer(step.grad_output).floats());
    } else {
      run_node(step);
    }
    heartbeat();
  }
}

void Network::run_node(const Schedule::Step& step) {
  const Graph& graph = model_.graph();
  const Graph::Node& node = graph.nodes()[step.index];
  const bool is_backward = step.kind == Schedule::Step::backward;
  const bool recomputes = step.kind == Schedule::Step::recompute;
  call_.is_recomputing = recomputes || (call_.is_training && sink_ == nullptr);
  const ProfileRegion region(node.op->name(), is_backward  ? " backward"
                                              : recomputes ? " recompute"
                                                           : " forward");
  call_.batch = is_in_head_ ? chunk_.count : batch_;
  call_.inputs.clear();
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const Tensor input = tensor(step.inputs[i], node.inputs[i], head_input_shape_);
    call_.inputs.push_back({input, input.sample_shape});
  }
  call_.output = tensor(step.output, node.output, head_output_shape_);
  call_.saved = buffer(step.saved);
  if (cache_.slots > 0) {
    const Index size = cache_.slots * node.op->cache_size();
    call_.cache = {cache_.values.first(size), cache_.slots, cache_.slot_of_document};
    cache_.values = cache_.values.subspan({size, cache_.values.size() - size});
  }
  call_.parameters.clear();
  for (const int parameter : node.parameters) {
    call_.parameters.push_back(parameter < 0 ? constants_.subspan(graph.range_of_constant(parameter))
                                             : weights_->operand(parameter));
  }
  if (!is_backward) return node.op->forward(call_);
  bind_gradients(step);
  node.op->backward(call_, gradients_);
}

void Network::bind_gradients(const Schedule::Step& step) {
  const Graph::Node& node = model_.graph().nodes()[step.index];
  gradients_.output = buffer(step.grad_output);
  gradients_.inputs.clear();
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const auto [number, accumulate] = step.grad_inputs[i];
    const Tensor gradient = tensor(number, node.inputs[i], head_input_shape_);
    gradients_.inputs.push_back(
        {gradient.first(number == Schedule::kNone ? 0 : gradient.size()), accumulate});
  }
  gradients_.parameters.clear();
  const bool follows_another = sink_->accumulate || (is_in_head_ && chunk_.first > 0);
  for (std::size_t i = 0; i < node.parameters.size(); ++i) {
    Gradient& gradient = gradients_.parameters.emplace_back();
    if (!model_.graph().is_trained(node.parameters[i])) continue;
    gradient = {sink_->gradients.subspan(model_.range_of(node.parameters[i])),
                follows_another || step.adds_to_parameters[i]};
  }
}

Index Network::size_in_batch(Index of_sample) const {
  const Documents& documents = call_.documents;
  return documents.are_packed() ? of_sample / model_.graph().input_size() * documents.tokens
                                : of_sample * batch_;
}

TypedSpan Network::buffer(int number) const {
  if (number == Schedule::kNone) return {};
  const auto& [size, dtype, owner] = schedule_.buffers[number];
  if (owner == Schedule::Buffer::output) return outputs_;
  if (owner == Schedule::Buffer::head_input) return head_input_.first(size_in_batch(size));
  // No step writes to an input.
  void* start = owner == Schedule::Buffer::input ? const_cast<void*>(inputs_[number].data().address())
                                                 : scratch_.arena.data() + plan_.offsets[number] * full_rows_;
  return {{start, dtype}, size_in_batch(size)};
}

// To the head, each row of the chunk is a sample.
Tensor Network::tensor(int number, const Graph::Edge& edge, const Shape& row_shape) const {
  const Shape& shape = is_in_head_ ? row_shape : edge.shape;
  const Index size = element_count(shape);
  const Range range =
      is_in_head_ ? Range{chunk_.first * size, chunk_.count * size} : Range{0, size_in_batch(size)};
  if (number == Schedule::kNone) return {{{nullptr, model_.graph().dtypes()[edge.id]}, range.count}, &shape};
  const bool is_chunk = schedule_.buffers[number].owner == Schedule::Buffer::output;
  return {is_chunk ? buffer(number) : buffer(number).subspan(range), &shape};
}

std::string verify_forms(const Model& model, Mode mode, BatchLimit limit) {
  if (detail::device_is_host()) return {};
  std::map<std::string, std::map<Form, int>> counts;  // Of the nodes of each kind.
  for (const Graph::Node& node : model.graph().nodes()) {
    const WorkspaceQuery query = query_of(model.graph(), node, mode, limit);
    const std::vector<Form> forms = node.op->forms(query);
    for (const Form form : std::set(forms.begin(), forms.end())) {
      verify_form(form, query.input_dtype);
      ++counts[node.op->name()][form];
    }
  }
  std::vector<std::string> kinds;
  for (const auto& [name, of_forms] : counts) {
    std::vector<std::string> parts;
    for (const auto& [form, count] : of_forms) parts.push_back(fmt::format("{} ({})", name_of(form), count));
    kinds.push_back(fmt::format("{}: {}", name, fmt::join(parts, ", ")));
  }
  return fmt::format("{}", fmt::join(kinds, "; "));
}

}  // namespace codistill
