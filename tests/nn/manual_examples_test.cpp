// The operator and the model that docs/architecture.md shows. test_docs.py compares the two texts.

#include "codistill/config/values.hpp"
#include "codistill/core/text.hpp"
#include "codistill/models/architecture.hpp"
#include "codistill/models/config.hpp"
#include "codistill/nn/network.hpp"
#include "codistill/nn/ops.hpp"
#include "codistill/nn/passes.hpp"
#include "support/networks.hpp"
#include "support/ranks.hpp"
#include "support/values.hpp"

namespace codistill {
namespace {

class Square final : public Operator {
 public:
  const char* name() const override { return "square"; }
  Autocast autocast() const override { return {Autocast::widest}; }
  Saves saves(const Shape& /*output_shape*/) const override { return {.inputs = true}; }

  void forward(const OperatorCall& call) const override {
    cast(call.inputs[0], call.output);
    multiply_elements(call.output, call.inputs[0]);
  }

  void backward(const OperatorCall& call, const Gradients& gradients) const override {
    const TypedSpan gradient = gradients.output;  // [batch, ...]; it becomes 2 * x * grad_output.
    multiply_elements(gradient, call.inputs[0]);
    add_elements(gradient, gradient);
    gradients.inputs[0].store(gradient);
  }
};

Value square(const Value& x) { return x.graph->add(std::make_unique<Square>(), {x}, x.shape); }

struct ResMlpConfig {
  Index blocks = 2;

  Options options() {
    return {{"blocks", Option::fixed, values::integer(blocks, "N", 1), "Residual blocks"}};
  }
};

Value resmlp(Value x, const ModelSpec& spec) {
  x = linear("stem", flatten(x), 64);  // [batch, 64]
  for (Index i = 0; i < config_of<ResMlpConfig>(spec).blocks; ++i) {
    const Graph::Block block(*x.graph);
    const Value wide = linear(fmt::format("blocks.{}.up", i), x, 256);
    x = x + linear(fmt::format("blocks.{}.down", i), activation(wide, Activation::gelu), 64);
  }
  return linear("head", x, spec.outputs);
}

std::string describe_resmlp(const ModelSpec& spec) {
  return counted(config_of<ResMlpConfig>(spec).blocks, "block");
}

Architecture resmlp_architecture() { return {"resmlp", resmlp, describe_resmlp, bind_config<ResMlpConfig>}; }

TEST(ManualExamples, TheOperatorSquaresAndHasThatDerivativeInBothPrecisions) {
  for (const DType dtype : {DType::float32, DType::bfloat16}) {
    Graph graph({1}, [](const Value& x) { return square(linear("layer", x, 1)); });
    if (dtype == DType::bfloat16) autocast(graph);
    const Model model(std::move(graph));
    const auto squaring = std::ranges::find(model.graph().nodes(), std::string("square"),
                                            [](const Graph::Node& node) { return node.op->name(); });
    EXPECT_EQ(model.graph().dtypes()[squaring->output.id], dtype);
    const auto inputs = testing::on_device(std::vector<float>{3});
    const testing::SumPass pass(testing::OwnWeights(model, std::vector<float>(model.layout().size(), 2)),
                                {1, {inputs}});
    // (w * x + b)^2 at w = b = 2 and x = 3.
    EXPECT_EQ(pass.outputs[0], 64);
    EXPECT_EQ(pass.gradients[model.range_of(0).first], 48);
    EXPECT_EQ(pass.gradients[model.range_of(1).first], 16);
  }
}

TEST(ManualExamples, TheModelHasTheParametersOfItsBlocks) {
  const ModelSpec spec{testing::model_with("resmlp", {{"blocks", "3"}}), {2, 3}, 4};
  const Architecture architecture = resmlp_architecture();

  const Graph graph(spec.input_shape, [&](const Value& x) { return architecture.forward(x, spec); });

  ASSERT_EQ(graph.parameters().size(), 16);
  EXPECT_EQ(graph.parameters()[8].name, "blocks.1.down.weight");
  EXPECT_EQ(graph.parameters()[8].shape, (Shape{64, 256}));
  EXPECT_EQ(graph.output_size(), 4);
  EXPECT_EQ(architecture.describe(spec), "3 blocks");
}

}  // namespace
}  // namespace codistill
