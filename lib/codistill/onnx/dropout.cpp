#include "codistill/onnx/importer.hpp"

// Dropout, and the random masks that Dropout2d and stochastic depth are exported as.
namespace codistill::importing {
namespace {

OnnxTensor dropped(Graph& graph, const OnnxTensor& x, double probability) {
  const Shape order = x.storage_order();
  return OnnxTensor::of(dropout(x.to_value(graph, order), probability), x.sample_shape(), order, x.batch);
}

// Attention's dropout is exported without training_mode, so only an explicit false turns it off.
OnnxTensor import_dropout(const Node& node) {
  const double probability = node.real(1, "ratio", 0.5);
  if (!(probability >= 0 && probability < 1))
    throw bad_input("its ratio is {}, but must be from 0 to below 1", probability);
  if (probability == 0 || node.real(2, "training_mode", 1) == 0) return node.input(0);
  return dropped(node.graph, node.input(0), probability);
}

OnnxTensor refuse_random_numbers(const Node& /*node*/) {
  throw bad_input(
      "random numbers may only be compared with a probability, as Dropout2d and stochastic depth do");
}

}  // namespace

// In evaluation the mask is its mean, which the model's own division by that probability turns into 1.
std::optional<OnnxTensor> as_random_mask(const Node& less) {
  const auto random = less.failed_writer_of(0, "RandomUniformLike");
  if (!random || random->real("low", 0) != 0 || random->real("high", 1) != 1) return std::nullopt;
  const double kept = less.real(1, "", 0);
  if (!(kept > 0 && kept <= 1))
    throw bad_input("its probability is {}, but must be above 0 and at most 1", kept);
  const OnnxTensor& like = random->input(0);
  std::optional<OnnxTensor::Batch> batch = like.batch;
  Shape shape = like.sample_shape();
  if (!batch && less.batch_size() > 1) {
    if (shape.empty() || shape[0] % less.batch_size() != 0) throw mixes_samples();
    batch = {less.batch_size(), 0, shape[0] /= less.batch_size()};
  }
  const Shape order = all_axes(std::ssize(shape));
  const Value mean =
      OnnxTensor::scalar(kept).with_rank(std::ssize(shape)).expanded(shape).to_value(less.graph, order);
  const OnnxTensor mask = OnnxTensor::of(mean, shape, order, batch);
  return kept == 1 ? mask : dropped(less.graph, mask, 1 - kept);
}

OperatorTable dropout_operators() {
  return {{"Dropout", {import_dropout, 1}}, {"RandomUniformLike", {refuse_random_numbers, 0}}};
}

}  // namespace codistill::importing
