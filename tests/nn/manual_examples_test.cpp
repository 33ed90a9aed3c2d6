// The operator and the model that docs/architecture.md shows. test_docs.py compares the two texts.

#include "codistill/core/text.hpp"
#include "codistill/models/architecture.hpp"
#include "codistill/nn/network.hpp"
#include "codistill/nn/ops.hpp"
#include "support/ranks.hpp"
#include "support/values.hpp"

namespace codistill {
namespace {

class Square final : public Operator {
 public:
  Saves saves(const Shape& /*output_shape*/) const override { return {.inputs = true}; }

  void forward(const OperatorCall& call) const override {
    copy(call.inputs[0], call.output);
    multiply_elements(call.output, call.inputs[0]);
  }

  void backward(const OperatorCall& call, const Gradients& gradients) const override {
    const Floats gradient = gradients.output;  // [batch, ...]; it becomes 2 * x * grad_output.
    multiply_elements(gradient, call.inputs[0]);
    add_elements(gradient, gradient);
    gradients.inputs[0].store(gradient);
  }
};

Value square(const Value& x) { return x.graph->add(std::make_unique<Square>(), {x}, x.shape); }

Value resmlp(Value x, const ModelSpec& spec) {
  x = linear("stem", flatten(x), 64);  // [batch, 64]
  for (std::size_t i = 0; i < spec.hidden.size(); ++i) {
    const Value wide = linear(fmt::format("blocks.{}.up", i), x, spec.hidden[i]);
    x = x + linear(fmt::format("blocks.{}.down", i), activation(wide, spec.activation), 64);
  }
  return linear("head", x, spec.outputs);
}

std::string describe_resmlp(const ModelSpec& spec) { return counted(std::ssize(spec.hidden), "block"); }

Architecture resmlp_architecture() { return {"resmlp", resmlp, describe_resmlp, {"hidden", "activation"}}; }

TEST(ManualExamples, TheOperatorSquaresAndHasThatDerivative) {
  const Model model(Graph({1}, [](const Value& x) { return square(linear("layer", x, 1)); }));
  const auto weights = testing::on_device(std::vector<float>(model.layout().size(), 2));
  const auto inputs = testing::on_device(std::vector<float>{3});
  const DeviceBuffer<float> outputs("outputs", 1);
  const DeviceBuffer<float> gradients("gradients", weights.size());
  Network network(model, Mode::training, 1);

  network.forward(weights, {1, inputs}, outputs);
  network.backward(weights, {1, inputs}, testing::on_device(std::vector<float>{1}), gradients, false);

  // (w * x + b)^2 at w = b = 2 and x = 3.
  EXPECT_EQ(to_host(outputs)[0], 64);
  EXPECT_EQ(to_host(gradients)[model.range_of(0).first], 48);
  EXPECT_EQ(to_host(gradients)[model.range_of(1).first], 16);
}

TEST(ManualExamples, TheModelHasTheParametersOfItsBlocks) {
  const ModelSpec spec{{.hidden = {5, 7}}, {2, 3}, 4};
  const Architecture architecture = resmlp_architecture();

  const Graph graph(spec.input_shape, [&](const Value& x) { return architecture.forward(x, spec); });

  ASSERT_EQ(graph.parameters().size(), 12);
  EXPECT_EQ(graph.parameters()[8].name, "blocks.1.down.weight");
  EXPECT_EQ(graph.parameters()[8].shape, (Shape{64, 7}));
  EXPECT_EQ(graph.output_size(), 4);
  EXPECT_EQ(architecture.describe(spec), "2 blocks");
}

}  // namespace
}  // namespace codistill
