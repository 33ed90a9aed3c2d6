#include "codistill/tasks/own_loss.hpp"

#include <cmath>
#include <numeric>

#include "codistill/compute/layer_kernels.hpp"
#include "codistill/core/text.hpp"
#include "codistill/models/onnx.hpp"
#include "codistill/nn/ops.hpp"
#include "codistill/nn/passes.hpp"

namespace codistill {
namespace {

Value constant_value(Graph& graph, std::vector<float> values, const Shape& shape) {
  return copy_view(graph, constant_parameter(std::move(values)), {0, shape, strides_of(shape)});
}

/// A loss is written for the data's units, whatever the model is trained in.
Value in_units_of_data(const Value& x, const TargetScaling& scaling) {
  if (!scaling) return x;
  std::vector<float> scales, offsets;
  for (Index output = 0; output < x.shape.back(); ++output) {
    scales.push_back(static_cast<float>(scaling.scale(output)));
    offsets.push_back(static_cast<float>(scaling.offset(output)));
  }
  const Value scaled = binary(Binary::multiply, x, constant_value(*x.graph, scales, x.shape));
  return binary(Binary::add, scaled, constant_value(*x.graph, offsets, x.shape));
}

/// From [positions, classes] to the order of the model's own output.
Value in_order_of_model(const Value& x, const DataSpec& data) {
  const Index positions = x.shape[0], classes = x.shape[1];
  Shape shape = without_ones(data.positions());
  const bool is_first = data.class_axis == ClassAxis::first;
  shape.insert(is_first ? shape.begin() : shape.end(), classes);
  return reshape(is_first ? copy_view(x, {0, {classes, positions}, {1, classes}}) : x, shape);
}

Value with_final_activation(const Value& x, const DataSpec& data) {
  if (data.own_loss.activation == "sigmoid") return unary({Unary::sigmoid}, x);
  if (data.own_loss.activation.empty()) return x;
  if (data.task == TaskKind::classify) return softmax(x, false);
  throw bad_input("the model ends in a softmax, but independent labels need logits or a sigmoid");
}

/// The outputs and the targets, for a loss whose second input has this shape.
std::array<Value, 2> arguments_for(Value outputs, const Value& labels, const Shape& wanted,
                                   const DataSpec& data) {
  if (data.task != TaskKind::classify) {
    return {
        reshape(with_final_activation(in_units_of_data(outputs, data.targets), data), data.output_shape()),
        reshape(in_units_of_data(labels, data.targets), data.target_shape())};
  }
  const Index positions = labels.shape[0], classes = data.classes.size();
  outputs = reshape(outputs, {positions, classes});
  if (data.has_one_logit) outputs = resample(outputs, 1, {{{1, 1}, {0, -1}}});
  outputs = in_order_of_model(with_final_activation(outputs, data), data);
  if (data.has_one_logit || !fitted_shape(wanted, outputs.shape) || fitted_shape(wanted, data.positions()))
    return {outputs, reshape(labels, data.positions())};
  std::vector<float> numbers(classes);
  std::iota(numbers.begin(), numbers.end(), 0.0F);
  const Value one_hot = binary(Binary::equal, reshape(labels, {positions, 1}),
                               constant_value(*labels.graph, numbers, {1, classes}));
  return {outputs, in_order_of_model(one_hot, data)};
}

Value loss_of_sample(const std::vector<Value>& inputs, const DataSpec& data) {
  const std::vector<OnnxInput> wanted = inputs_of_onnx(data.own_loss.graph);
  if (wanted.size() != 2) throw bad_input("it must have two inputs");
  if (wanted[1].index_limit > 0 && data.task == TaskKind::regress)
    throw bad_input("it takes integers as targets, but this is a regression");
  OnnxImport options{.is_loss = true};
  for (const Value& given : arguments_for(inputs[1], inputs[0], wanted[1].shape, data)) {
    const Shape& own = wanted[options.inputs.size()].shape;
    const std::optional<Shape> shape = fitted_shape(own, given.shape);
    if (!shape) {
      throw bad_input(
          "it takes {} of the shape {} for each sample, but with --task {} those have the shape {}. Export "
          "it with an example of that shape, or pass another --task, such as regress",
          options.inputs.empty() ? "outputs" : "targets", format_free_shape(own), name_of(data.task),
          format_shape(given.shape));
    }
    options.inputs.push_back({flatten(given), *shape});
  }
  const Value losses = flatten(import_onnx(data.own_loss.graph, options));
  return losses.shape[0] == 1 ? losses : sum_to(losses, {1}, true);
}

}  // namespace

Graph build_own_loss(const DataSpec& data) {
  const bool classifies = data.task == TaskKind::classify;
  const Index labels = element_count(classifies ? data.positions() : data.target_shape());
  const InputSpec outputs{
      {"outputs", {classifies ? labels * data.classes.size() : element_count(data.output_shape())}},
      DType::float32,
      true};
  try {
    // A constant takes the size of the batch from the first input, which must therefore need no gradient.
    Graph graph(std::vector{InputSpec{{"targets", {labels}}}, outputs},
                [&](const std::vector<Value>& inputs) { return loss_of_sample(inputs, data); });
    if (graph.count_readers()[1] == 0) throw bad_input("it does not depend on the model's outputs");
    if (graph.batch_needs().has_batch_statistics) throw bad_input("it has a batch norm");
    fuse(graph);
    return graph;
  } catch (const Error& error) {
    throw Error(error.code(), "the graph of --loss cannot be used: {}.", error.what());
  }
}

bool masks_labels(const DataSpec& data) {
  const Model model(build_own_loss(data));
  const Index labels = model.graph().inputs()[0].shape[0], width = model.graph().inputs()[1].shape[0];
  if (labels == 1) return true;
  // The first sample has gaps, and the second has 0 in their place.
  std::vector<float> targets(2 * labels), outputs(2 * width);
  std::vector<std::int32_t> classes(2 * labels);
  const std::int32_t some_class = data.ignored_class() == 1 ? 0 : 1;
  for (Index i = 0; i < labels; ++i) {
    targets[i] = i % 2 == 0 ? 1 : NAN;
    targets[labels + i] =
        i % 2 == 0 ? 1 : static_cast<float>(-data.targets.offset(i) / data.targets.scale(i));
    classes[i] = classes[labels + i] = i % 2 == 0 ? some_class : kNoTarget;
  }
  for (Index i = 0; i < width; ++i)
    outputs[i] = outputs[width + i] = 0.4F + 0.2F * std::sin(static_cast<float>(i));
  const auto on_device = DeviceBuffer<float>::adopt("outputs", outputs),
             of_targets = DeviceBuffer<float>::adopt("targets", targets);
  const auto of_classes = DeviceBuffer<std::int32_t>::adopt("classes", classes);
  Batch batch{.rows = 2};
  if (data.task == TaskKind::classify) {
    batch.classes = of_classes;
  } else {
    batch.targets = of_targets;
  }
  std::vector<float> losses, gradients;
  OwnLossNetwork(model, data.ignored_value(), Mode::training, 2)
      .differentiate(on_device, batch, [&](const SampleLosses& found) {
        losses = to_host(found.values);
        gradients = to_host(found.gradients);
      });
  const auto is_finite = [&](Index sample) {
    return std::isfinite(losses[sample]) &&
           std::ranges::all_of(std::span(gradients).subspan(sample * width, width),
                               [](float value) { return std::isfinite(value); });
  };
  // A physical constraint has a gradient at the gaps too, so a regression must only not take them for 0.
  if (data.task == TaskKind::regress)
    return !is_finite(1) || (is_finite(0) && std::abs(losses[0] - losses[1]) > 1e-6F * std::abs(losses[1]));
  for (Index i = 0; i < width; ++i) {
    if (i / (width / labels) % 2 == 1 && gradients[i] != 0) return false;
  }
  return true;
}

OwnLossNetwork::OwnLossNetwork(const Model& model, float ignored_value, Mode mode, Index max_rows)
    : ignored_value_(ignored_value),
      no_weights_(model),
      network_(model, mode, max_rows),
      labels_("labels of the loss", max_rows * model.graph().inputs()[0].shape[0]),
      weights_("weights of the samples", max_rows),
      values_("losses of the samples", max_rows) {}

Batch OwnLossNetwork::inputs_for(ConstFloats outputs, const Batch& batch, bool are_weighted) const {
  prepare_own_loss(batch, ignored_value_, are_weighted, labels_, weights_);
  return {.rows = batch.rows, .inputs = {ConstFloats(labels_), outputs}};
}

void OwnLossNetwork::differentiate(ConstFloats outputs, const Batch& batch,
                                   const std::function<void(const SampleLosses&)>& take) {
  if (batch.rows == 0) return;
  const auto keep = [&](Range /*rows*/, Floats values) {
    copy(values, values_.first(batch.rows));
    fill(values, 1);
  };
  const auto pass_on = [&](ConstFloats gradients) {
    take({values_.first(batch.rows), weights_.first(batch.rows), gradients});
  };
  network_.train(no_weights_, inputs_for(outputs, batch, true), {}, keep, {.on_input_gradient = pass_on});
}

void OwnLossNetwork::sum(ConstFloats outputs, const Batch& batch, DeviceSpan<double> totals) {
  network_.infer(no_weights_, inputs_for(outputs, batch, false), values_.first(batch.rows));
  sum_own_losses({values_.first(batch.rows), weights_.first(batch.rows), {}}, totals);
}

}  // namespace codistill
