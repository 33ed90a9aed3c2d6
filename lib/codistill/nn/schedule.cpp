#include "codistill/nn/schedule.hpp"

#include <set>
#include <utility>

namespace codistill {
namespace {

using Step = Schedule::Step;
constexpr int kNone = Schedule::kNone;

class ScheduleBuilder {
 public:
  ScheduleBuilder(Schedule& schedule, const Model& model, Mode mode)
      : schedule_(schedule),
        model_(model),
        graph_(model.graph()),
        last_(std::ssize(graph_.nodes()) - 1),
        is_training_(mode == Mode::training),
        values_(graph_.value_count(), kNone),
        gradients_(values_),
        saved_(graph_.nodes().size(), kNone),
        readers_(graph_.count_readers()),
        last_reader_(values_.size()),
        needs_gradient_(values_.size()),
        parameter_has_gradient_(graph_.parameters().size()) {
    for (int id = 0; const InputSpec& input : graph_.inputs()) {
      needs_gradient_[id] = input.needs_gradient && is_training_;
      values_[id++] = add_buffer({element_count(input.shape), input.dtype, Schedule::Buffer::input});
    }
    outputs_ = add_buffer({graph_.output_size(), DType::float32, Schedule::Buffer::output});
    for (Index i = 0; const Graph::Node& node : graph_.nodes()) {
      bool needs =
          std::ranges::any_of(node.parameters, [&](int number) { return graph_.is_trained(number); });
      for (const Graph::Edge& input : node.inputs) {
        needs = needs || needs_gradient_[input.id];
        last_reader_[input.id] = i;
      }
      needs_gradient_[node.output.id] = needs && is_training_;
      ++i;
    }
  }

  void add_forward_pass() {
    for (Index i = 0; i <= last_; ++i) add_forward(i, Step::forward);
    const Graph::Node& last = graph_.nodes().back();
    const int result = values_[last.output.id];
    schedule_.steps.push_back(
        {.kind = Step::loss, .inputs = result == outputs_ ? std::vector<int>() : std::vector{result}});
    Schedule::Buffer& head_input = schedule_.buffers[values_[last.inputs.front().id]];
    if (graph_.has_head() && !is_training_ && head_input.owner == Schedule::Buffer::arena)
      head_input.owner = Schedule::Buffer::head_input;
  }

  void add_backward_pass() {
    gradients_[graph_.nodes().back().output.id] = outputs_;
    Index bucket = model_.layout().parameter_count() > 0 ? std::ssize(model_.layout().buckets()) - 1 : -1;
    for (Index i = last_; i >= 0; --i) {
      const Graph::Node& node = graph_.nodes()[i];
      if (node.is_recomputed && node.block != graph_.nodes()[i + 1].block) add_recomputation(i);
      if (!needs_gradient_[node.output.id]) continue;
      add_backward(i);
      if (bucket >= 0 && i == model_.first_node_of(model_.layout().buckets()[bucket]))
        schedule_.steps.push_back({.kind = Step::reduce, .index = bucket--});
    }
    for (Index id = 0; id < std::ssize(graph_.inputs()); ++id) {
      if (gradients_[id] != kNone)
        schedule_.steps.push_back({.kind = Step::input_gradient, .index = id, .grad_output = gradients_[id]});
    }
  }

 private:
  int add_buffer(Schedule::Buffer buffer) {
    schedule_.buffers.push_back(buffer);
    return static_cast<int>(schedule_.buffers.size()) - 1;
  }

  int add_buffer(const Graph::Edge& edge) {
    return add_buffer({element_count(edge.shape), graph_.dtypes()[edge.id]});
  }

  /// What the node's backward pass reads, if it has one.
  Saves saves_of(const Graph::Node& node) const {
    if (!needs_gradient_[node.output.id]) return {};
    Saves saves = node.op->saves(node.output.shape);
    // The head's input is read again for the next chunk, after this one's backward pass.
    saves.inputs = saves.inputs || (saves.inputs_if_trained && graph_.is_trained(node.parameters.front())) ||
                   (graph_.has_head() && &node == &graph_.nodes().back());
    return saves;
  }

  void add_forward(Index number, Step::Kind kind) {
    const Graph::Node& node = graph_.nodes()[number];
    Step step{.kind = kind, .index = number};
    for (const Graph::Edge& input : node.inputs) step.inputs.push_back(values_[input.id]);
    // The loss overwrites the caller's output, so a last node that needs its own output keeps a copy.
    step.output = values_[node.output.id] =
        number == last_ && !saves_of(node).output ? outputs_ : add_buffer(node.output);
    // In training an operator always writes these, even if no backward pass follows.
    if (const Saves saves = node.op->saves(node.output.shape); is_training_ && saves.extra > 0) {
      const DType dtype = saves.extra_has_output_dtype ? graph_.dtypes()[node.output.id] : DType::float32;
      step.saved = saved_[number] = add_buffer({saves.extra, dtype});
    }
    schedule_.steps.push_back(std::move(step));
  }

  /// Runs only those nodes of a block that its backward pass needs. What later blocks read has been kept.
  void add_recomputation(Index last) {
    std::vector<Index> again;
    std::set<int> needed;
    for (Index i = last; i >= 0 && graph_.nodes()[i].block == graph_.nodes()[last].block; --i) {
      const Graph::Node& node = graph_.nodes()[i];
      const Saves saves = saves_of(node);
      const bool is_kept = last_reader_[node.output.id] > last;
      const bool runs = saves.extra > 0 || (!is_kept && (saves.output || needed.contains(node.output.id)));
      if (runs) again.push_back(i);
      for (const Graph::Edge& input : node.inputs) {
        if (runs || saves.inputs) needed.insert(input.id);
      }
    }
    for (auto i = again.rbegin(); i != again.rend(); ++i) add_forward(*i, Step::recompute);
  }

  /// Whether the gradient of this input of a node is done with in the next backward step, which neither
  /// changes it nor adds to that of another of the node's inputs.
  bool is_only_read_next(Index number, const Graph::Edge& input) const {
    if (number == 0 || readers_[input.id] != 1) return false;
    const Graph::Node &node = graph_.nodes()[number], &before = graph_.nodes()[number - 1];
    const auto is_shared = [&](const Graph::Edge& edge) {
      return std::ranges::count(node.inputs, edge.id, &Graph::Edge::id) > 0;
    };
    return before.output.id == input.id && before.op->keeps_gradient() &&
           std::ranges::none_of(before.inputs, is_shared);
  }

  void add_backward(Index number) {
    const Graph::Node& node = graph_.nodes()[number];
    const Saves saves = saves_of(node);
    Step step{.kind = Step::backward,
              .index = number,
              .output = saves.output ? values_[node.output.id] : kNone,
              .saved = saved_[number],
              .grad_output = gradients_[node.output.id]};
    const Schedule::Buffer of_output = schedule_.buffers[step.grad_output];
    const bool passes = node.op->passes_gradient() && of_output.owner == Schedule::Buffer::arena;
    bool has_heir = false;  // An input that has taken over the output's gradient, and may change it.
    for (const Graph::Edge& input : node.inputs) {
      step.inputs.push_back(saves.inputs ? values_[input.id] : kNone);
      const bool is_written = gradients_[input.id] != kNone;
      if (needs_gradient_[input.id] && !is_written) {
        const bool shares = passes && graph_.dtypes()[input.id] == of_output.dtype &&
                            (is_only_read_next(number, input) || !std::exchange(has_heir, true));
        gradients_[input.id] = shares ? step.grad_output : add_buffer(input);
      }
      step.grad_inputs.push_back({gradients_[input.id], is_written});
    }
    for (const int parameter : node.parameters) {
      step.adds_to_parameters.push_back(parameter >= 0 && parameter_has_gradient_[parameter]);
      if (parameter >= 0) parameter_has_gradient_[parameter] = true;
    }
    schedule_.steps.push_back(std::move(step));
  }

  Schedule& schedule_;
  const Model& model_;
  const Graph& graph_;
  Index last_;  ///< The last node's index.
  bool is_training_;
  int outputs_ = kNone;
  std::vector<int> values_, gradients_;  ///< The newest buffer of each, by value id.
  std::vector<int> saved_;               ///< By node.
  std::vector<int> readers_;             ///< By value id, as are the next two.
  std::vector<Index> last_reader_;
  std::vector<bool> needs_gradient_, parameter_has_gradient_;
};

}  // namespace

Schedule::Schedule(const Model& model, Mode mode) {
  ScheduleBuilder builder(*this, model, mode);
  builder.add_forward_pass();
  const Index head = std::ssize(steps) - 2;
  if (mode == Mode::training) builder.add_backward_pass();
  const Range all{0, std::ssize(steps)};
  chunked = model.graph().has_head() ? Range{head, 3}.overlap(all) : all;
}

}  // namespace codistill
