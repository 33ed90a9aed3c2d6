#include "codistill/onnx/importer.hpp"

// PyTorch's cross_entropy and nll_loss.
namespace codistill::importing {
namespace {

/// Scores are [batch, classes, ...], and the targets [batch, ...].
OnnxTensor import_class_loss(const Node& node) {
  Graph& graph = node.graph;
  OnnxTensor log_p = node.input(0);
  const OnnxTensor& targets = node.input(1);
  if (log_p.rank() < 2 || targets.rank() + 1 != log_p.rank())
    throw bad_input("its targets must have the shape of its scores, without the classes");
  if (node.type() == "SoftmaxCrossEntropyLoss")
    log_p = map_value(graph, log_p, {1}, [](const Value& value) { return softmax(value, true); });
  const OnnxTensor labels = with_axis_at(targets, 1);
  OnnxTensor chosen = one_hot(graph, labels, 1, log_p.shape()[1]);
  if (node.attribute("ignore_index") != nullptr) {
    const auto ignored = OnnxTensor::scalar(static_cast<double>(node.integer("ignore_index", 0)));
    chosen = where(graph, elementwise(graph, Binary::equal, labels, ignored), OnnxTensor::scalar(0), chosen);
  }
  Shape along_classes(log_p.rank() - 1, 1);
  OnnxTensor weights = OnnxTensor::scalar(1);
  if (node.has_input(2)) {
    along_classes[0] = element_count(node.input(2).shape());
    weights = node.input(2).reshaped(along_classes);
    log_p = elementwise(graph, Binary::multiply, log_p, weights);
  }
  const std::string reduction = node.text("reduction", "mean");
  const auto total_of = [&](const OnnxTensor& x) {
    const OnnxTensor picked = elementwise(graph, Binary::mask, x, chosen);
    return reduction == "none" ? sum_along(graph, picked, {1}, false).reshaped(targets.shape())
                               : sum_along(graph, picked, all_axes(picked.rank()), false).reshaped({});
  };
  OnnxTensor loss = elementwise(graph, {Unary::neg}, total_of(log_p));
  return reduction == "mean" ? elementwise(graph, Binary::divide, loss, total_of(weights)) : loss;
}

}  // namespace

OperatorTable loss_operators() {
  return {{"NegativeLogLikelihoodLoss", {import_class_loss, 1}},
          {"SoftmaxCrossEntropyLoss", {import_class_loss, 1}}};
}

}  // namespace codistill::importing
