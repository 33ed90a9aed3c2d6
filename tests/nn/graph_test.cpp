
#include "codistill/models/model_spec.hpp"
#include "codistill/nn/network.hpp"
#include "nn/random_graph.hpp"
#include "support/ranks.hpp"

namespace codistill {
namespace {

using testing::Draws;
using ::testing::ElementsAre;
using ::testing::FloatNear;
using testing::on_device;
using ::testing::Pointwise;

Graph unfused_graph(unsigned seed) {
  return {{3, 5}, [&](const Value& x) { return testing::random_graph(Draws(seed), x); }};
}

/// The outputs of a training pass, and then the gradients of their sum.
std::vector<float> outputs_and_gradients(const Model& model, const Batch& batch) {
  const DeviceBuffer<float> weights("weights", model.layout().size());
  const DeviceBuffer<float> gradients("gradients", weights.size());
  const DeviceBuffer<float> outputs("outputs", batch.rows * model.graph().output_size());
  model.initialize(weights, 1);
  Network network(model, Mode::training, batch.rows + 2);
  network.forward(weights, batch, outputs, {1, 2, 3});
  std::vector<float> all = to_host(outputs);
  network.backward(weights, batch, on_device(std::vector<float>(all.size(), 1)), gradients, false);
  for (const float gradient : to_host(gradients)) all.push_back(gradient);
  return all;
}

TEST(Graph, FusingRemovesNodesAndChangesOnlyTheRounding) {
  const auto inputs = on_device(Draws(1).floats(4 * 15));
  std::size_t removed = 0;
  for (unsigned seed = 0; seed < 60; ++seed) {
    Graph fused = unfused_graph(seed);
    fused.fuse();
    removed += unfused_graph(seed).nodes().size() - fused.nodes().size();
    ASSERT_THAT(outputs_and_gradients(Model(std::move(fused)), {4, inputs}),
                Pointwise(FloatNear(2e-4), outputs_and_gradients(Model(unfused_graph(seed)), {4, inputs})))
        << seed;
  }
  EXPECT_GT(removed, 20);
  const ModelSpec mlp{{.hidden = {4, 4}, .activation = Activation::gelu, .dropout = 0.5}, {2, 3}, 2};
  EXPECT_EQ(mlp.build().nodes().size(), 3);
}

TEST(Graph, FusesANormWithAPoolingWhetherOrNotItsWindowsCoverTheMap) {
  const std::vector<std::pair<Shape, WindowOptions>> maps_and_windows{
      {{5, 2}, {5, 5}},       {{6, 4, 2}, {2, 2}}, {{6, 5, 2}, {2, 2}}, {{2, 4, 2, 2}, {2, 2}},
      {{2, 2, 5, 2}, {2, 1}}, {{2, 5, 2}, {2, 1}}, {{5, 2}, {5, 1}}};
  for (const auto& tested : maps_and_windows) {
    const auto model = [&](bool fuses) {
      Graph graph(tested.first, [&](const Value& x) {
        // Two readers, so that the second to run backward adds to the gradient of the first.
        const Value before = linear("before", x, 37);
        const Value both = max_pool(batch_norm("first", before), tested.second) +
                           max_pool(batch_norm("second", before), tested.second);
        return linear("after", flatten(both), 3);
      });
      if (fuses) graph.fuse();
      return Model(std::move(graph));
    };
    const auto inputs = on_device(Draws(1).floats(3 * element_count(tested.first)));
    EXPECT_LT(model(true).graph().nodes().size(), model(false).graph().nodes().size());
    EXPECT_THAT(outputs_and_gradients(model(true), {3, inputs}),
                Pointwise(FloatNear(1e-4), outputs_and_gradients(model(false), {3, inputs})));
  }
}

TEST(Graph, RefusesANodeThatLeadsNowhereAndAModelBeyondAllMemory) {
  const auto with_dead_end = [](const Value& x) {
    linear("unused", x, 2);
    return linear("used", x, 2);
  };
  EXPECT_THROW(Graph({2}, with_dead_end), std::logic_error);
  EXPECT_THROW((ModelSpec{{.hidden = {Index{1} << 40, Index{1} << 40}}, {2}, 2}.build()), Error);
}

TEST(Network, InferenceWithoutDropoutEqualsTraining) {
  const auto inputs = on_device(Draws(2).floats(4 * 15));
  int compared = 0;
  for (unsigned seed = 0; seed < 80; ++seed) {
    Graph graph = unfused_graph(seed);
    if (graph.new_random_stream() > 0) continue;
    const Model model(std::move(graph));
    const DeviceBuffer<float> weights("weights", model.layout().size());
    const DeviceBuffer<float> outputs("outputs", 4 * 15);
    model.initialize(weights, 1);
    Network(model, Mode::inference, 4).forward(weights, {4, inputs}, outputs);
    std::vector<float> expected = outputs_and_gradients(model, {4, inputs});
    expected.resize(outputs.size());
    ASSERT_EQ(to_host(outputs), expected) << seed;
    ++compared;
  }
  EXPECT_GT(compared, 20);
}

TEST(Network, ReportsEachBucketWhenItsGradientsAreFinal) {
  const auto inputs = on_device(Draws(3).floats(2 * 15));
  for (unsigned seed = 0; seed < 40; ++seed) {
    const Model model(unfused_graph(seed), 2, {}, 1);
    const DeviceBuffer<float> weights("weights", model.layout().size());
    const DeviceBuffer<float> gradients("gradients", weights.size());
    const DeviceBuffer<float> when_reported("reported gradients", weights.size());
    const DeviceBuffer<float> outputs("outputs", 2 * 15);
    model.initialize(weights, seed);
    Network network(model, Mode::training, 2);
    network.forward(weights, {2, inputs}, outputs);
    Index reported = 0;
    network.backward(weights, {2, inputs}, outputs, gradients, false,
                     [&](const ParameterLayout::Bucket& bucket) {
                       copy(gradients.subspan(bucket.range), when_reported.subspan(bucket.range));
                       reported += bucket.range.count;
                     });
    ASSERT_EQ(reported, weights.size());
    ASSERT_EQ(to_host(when_reported), to_host(gradients)) << seed;
  }
}

TEST(MemoryPlan, ADeepModelNeedsTwoLayersForInferenceAndItsActivationsForTraining) {
  const Graph graph = ModelSpec{{.hidden = Shape(10, 64)}, {1000}, 100'000}.build();
  EXPECT_EQ(MemoryPlan(graph, Mode::inference).size, 2 * 64);
  EXPECT_LE(MemoryPlan(graph, Mode::training).size, (10 + 2) * 64);
  EXPECT_GE(MemoryPlan(graph, Mode::training).size, (10 + 1) * 64);
}

TEST(MemoryPlan, GivesNoGradientToWhatPrecedesAllParameters) {
  const Graph graph({4, 4, 3},
                    [](const Value& x) { return max_pool(conv("conv", max_pool(x, {2}), 2, {1}), {2}); });
  const MemoryPlan plan(graph, Mode::training);
  EXPECT_EQ(plan.gradients[graph.nodes()[0].output.id], MemoryPlan::kOutside);
  EXPECT_NE(plan.gradients[graph.nodes()[1].output.id], MemoryPlan::kOutside);
}

TEST(MemoryPlan, ATransformerNeedsMemoryInProportionToItsContext) {
  const auto bytes = [](Index context) {
    const Model model(
        ModelSpec{{.model = "gpt2", .dropout = 0.1, .context = context}, {context}, 256}.build());
    return Network::bytes({&model, 1}, Mode::training, 4);
  };
  EXPECT_NEAR(bytes(12'800) / bytes(128), 100, 1);
}

/// Passes its input on, and keeps the first sample of the last training batch in a buffer.
class Remember final : public Operator {
 public:
  void forward(const OperatorCall& call) const override {
    copy(call.inputs[0], call.output);
    if (call.is_training) copy(call.output.first(call.output.sample_size()), call.parameters[0]);
  }
  void backward(const OperatorCall& /*call*/, const Gradients& gradients) const override {
    EXPECT_TRUE(gradients.parameters[0].values.empty());
    gradients.inputs[0].store(gradients.output);
  }
};

TEST(Model, KeepsBuffersWithTheWeightsButOutsideEveryBucketAndShard) {
  const Parameter last{
      {"last", {2}}, Parameter::buffer, [](Floats values, std::uint64_t, int) { zero(values); }};
  const auto forward = [&](const Value& x) {
    return linear("layer", x.graph->add(std::make_unique<Remember>(), {x}, x.shape, {last}), 3);
  };
  const Model model(Graph({2}, forward), 3);
  const ParameterLayout& layout = model.layout();
  EXPECT_GE(model.range_of(0).first, layout.buckets().back().range.end());
  EXPECT_EQ(layout.parts_of(0).size(), 2);
  EXPECT_EQ(std::pair(layout.parameter_count(), layout.value_count()), std::pair(Index{9}, Index{11}));
  EXPECT_EQ(layout.size() % 12, 0);

  const DeviceBuffer<float> weights("weights", layout.size());
  const DeviceBuffer<float> outputs("outputs", 3);
  model.initialize(weights, 1);
  const auto before = layout.hash(weights);
  const auto inputs = on_device<float>({5, 7});
  Network(model, Mode::inference, 1).forward(weights, {1, inputs}, outputs);
  EXPECT_EQ(layout.hash(weights), before);
  Network(model, Mode::training, 1).forward(weights, {1, inputs}, outputs);
  EXPECT_THAT(to_host(weights.subspan(model.range_of(0))), ElementsAre(5, 7));
  EXPECT_NE(layout.hash(weights), before);
}

TEST(ModelSpec, SurvivesItsJson) {
  const std::vector<ModelSpec> specs{{{.hidden = {}, .activation = Activation::tanh}, {28, 28}, 10},
                                     {{.hidden = {7, 3}, .dropout = 0.1}, {5}, 1}};
  const std::vector<ModelSpec> read = specs_from_json(specs_to_json(specs), "f");
  ASSERT_EQ(read.size(), 2);
  for (std::size_t i = 0; i < 2; ++i) {
    const auto fields = [](const ModelSpec& s) {
      return std::tie(s.model, s.hidden, s.activation, s.dropout, s.input_shape, s.outputs);
    };
    EXPECT_EQ(fields(read[i]), fields(specs[i]));
  }
  EXPECT_THAT([] { specs_from_json(R"([{"model": "newer", "input_shape": [1], "outputs": 1}])", "f"); },
              ::testing::ThrowsMessage<Error>(::testing::HasSubstr("f: model is \"newer\"")));
}

}  // namespace
}  // namespace codistill
