
#include "codistill/core/memory_budget.hpp"
#include "codistill/models/model_spec.hpp"
#include "codistill/nn/network.hpp"
#include "codistill/nn/passes.hpp"
#include "nn/random_graph.hpp"
#include "support/networks.hpp"
#include "support/ranks.hpp"

namespace codistill {
namespace {

using testing::Draws;
using ::testing::ElementsAre;
using ::testing::FloatNear;
using testing::model_with;
using testing::on_device;
using testing::OwnWeights;
using ::testing::Pointwise;

Graph unfused_graph(unsigned seed) {
  return {{3, 5}, [&](const Value& x) { return testing::random_graph(Draws(seed), x); }};
}

/// The outputs of a training pass, and then the gradients of their sum.
std::vector<float> outputs_and_gradients(const Model& model, const Batch& batch) {
  testing::SumPass pass(OwnWeights(model, 1), batch, 2);
  std::vector<float> all = std::move(pass.outputs);
  all.insert(all.end(), pass.gradients.begin(), pass.gradients.end());
  return all;
}

TEST(Graph, FusingRemovesNodesAndChangesOnlyTheRounding) {
  const auto inputs = on_device(Draws(1).floats(4 * 15));
  std::size_t removed = 0;
  for (unsigned seed = 0; seed < 60; ++seed) {
    Graph fused = unfused_graph(seed);
    fuse(fused);
    removed += unfused_graph(seed).nodes().size() - fused.nodes().size();
    ASSERT_THAT(outputs_and_gradients(Model(std::move(fused)), {4, {inputs}}),
                Pointwise(FloatNear(2e-4), outputs_and_gradients(Model(unfused_graph(seed)), {4, {inputs}})))
        << seed;
  }
  EXPECT_GT(removed, 20);
  const ModelSpec mlp{
      model_with("mlp", {{"hidden", "4,4"}, {"activation", "gelu"}, {"dropout", "0.5"}}), {2, 3}, 2};
  EXPECT_EQ(mlp.build().nodes().size(), 3);
}

TEST(Graph, FusesANormWithAPoolingWhetherOrNotItsWindowsCoverTheMap) {
  const std::vector<std::pair<Shape, WindowOptions>> maps_and_windows{
      {{5, 2}, {5, 5}},       {{6, 4, 2}, {2, 2}}, {{6, 5, 2}, {2, 2}}, {{2, 4, 2, 2}, {2, 2}},
      {{2, 2, 5, 2}, {2, 1}}, {{2, 5, 2}, {2, 1}}, {{5, 2}, {5, 1}}};
  for (const auto& tested : maps_and_windows) {
    // A CPU takes 32 channels at a time, and has separate code for a rest of 24 or 16.
    for (const Index channels : {37, 24, 48}) {
      const auto model = [&](bool fuses) {
        Graph graph(tested.first, [&](const Value& x) {
          // Two readers, so that the second to run backward adds to the gradient of the first.
          const Value before = linear("before", x, channels);
          const Value both = max_pool(batch_norm("first", before), tested.second) +
                             max_pool(batch_norm("second", before), tested.second);
          return linear("after", flatten(both), 3);
        });
        if (fuses) fuse(graph);
        return Model(std::move(graph));
      };
      const auto inputs = on_device(Draws(1).floats(3 * element_count(tested.first)));
      EXPECT_LT(model(true).graph().nodes().size(), model(false).graph().nodes().size());
      EXPECT_THAT(outputs_and_gradients(model(true), {3, {inputs}}),
                  Pointwise(FloatNear(1e-4), outputs_and_gradients(model(false), {3, {inputs}})));
    }
  }
}

TEST(Graph, RefusesANodeThatLeadsNowhereAndAModelBeyondAllMemory) {
  const auto with_dead_end = [](const Value& x) {
    linear("unused", x, 2);
    return linear("used", x, 2);
  };
  EXPECT_THROW(Graph({2}, with_dead_end), std::logic_error);
  EXPECT_THROW((ModelSpec{model_with("mlp", {{"hidden", "2000000000,2000000000"}}), {2}, 2}.build()), Error);
}

TEST(Network, InferenceWithoutDropoutEqualsTraining) {
  const auto inputs = on_device(Draws(2).floats(4 * 15));
  int compared = 0;
  for (unsigned seed = 0; seed < 80; ++seed) {
    Graph graph = unfused_graph(seed);
    if (graph.new_random_stream() > 0) continue;
    const Model model(std::move(graph));
    const OwnWeights weights(model, 1);
    ASSERT_EQ(testing::inferred(weights, {4, {inputs}}), testing::SumPass(weights, {4, {inputs}}).outputs)
        << seed;
    ++compared;
  }
  EXPECT_GT(compared, 20);
}

TEST(Network, ReportsEachBucketWhenItsGradientsAreFinal) {
  const auto inputs = on_device(Draws(3).floats(2 * 15));
  for (unsigned seed = 0; seed < 40; ++seed) {
    const Model model(unfused_graph(seed), 2, {.bucket_size = 1});
    const DeviceBuffer<float> gradients("gradients", model.layout().size());
    const DeviceBuffer<float> when_reported("reported gradients", gradients.size());
    Index reported = 0;
    const auto report = [&](const ParameterLayout::Bucket& bucket) {
      copy(gradients.subspan(bucket.range), when_reported.subspan(bucket.range));
      reported += bucket.range.count;
    };
    Network(model, Mode::training, 2)
        .train(OwnWeights(model, seed), {2, {inputs}}, {}, [](Range, Floats) {}, {gradients, false, report});
    ASSERT_EQ(reported, gradients.size());
    ASSERT_EQ(to_host(when_reported), to_host(gradients)) << seed;
  }
}

Index floats_in_arena(const Model& model, Mode mode) { return MemoryPlan(Schedule(model, mode)).bytes / 4; }

TEST(MemoryPlan, ADeepModelNeedsTwoLayersForInferenceAndItsActivationsForTraining) {
  const Model model(
      ModelSpec{model_with("mlp", {{"hidden", "64,64,64,64,64,64,64,64,64,64"}}), {1000}, 100'000}.build());
  EXPECT_EQ(floats_in_arena(model, Mode::inference), 2 * 64);
  EXPECT_LE(floats_in_arena(model, Mode::training), (10 + 2) * 64);
  EXPECT_GE(floats_in_arena(model, Mode::training), (10 + 1) * 64);
}

TEST(Schedule, GivesNoGradientToWhatPrecedesAllParameters) {
  const Model model(
      Graph({4, 4, 3}, [](const Value& x) { return max_pool(conv("conv", max_pool(x, {2}), 2, {1}), {2}); }));
  std::vector<std::pair<Index, bool>> backward;  // Each node, and whether its input gets a gradient.
  for (const Schedule::Step& step : Schedule(model, Mode::training).steps) {
    if (step.kind == Schedule::Step::backward)
      backward.emplace_back(step.index, step.grad_inputs[0].buffer != Schedule::kNone);
  }
  EXPECT_THAT(backward, ElementsAre(std::pair(2, true), std::pair(1, false)));
}

TEST(Schedule, LetsTheInputsOfASumShareItsGradientWhereNoneOverwritesAnother) {
  // For each input of the last sum, whether it shares.
  const auto sharing = [](const std::function<Value(const Value&)>& sum) {
    const Model model(
        Graph({4}, [&](const Value& x) { return linear("last", sum(linear("first", x, 4)), 2); }));
    std::vector<bool> shares;
    for (const Schedule::Step& step : Schedule(model, Mode::training).steps) {
      for (std::size_t i = 0; step.grad_inputs.size() == 2 && i < 2; ++i)
        shares.push_back(step.grad_inputs[i].buffer == step.grad_output);
    }
    return shares;
  };
  EXPECT_THAT(sharing([](const Value& x) { return x + linear("b", linear("a", x, 4), 4); }),
              ElementsAre(true, true));
  // The layer would add to the gradient that it reads.
  EXPECT_THAT(sharing([](const Value& x) { return x + linear("a", x, 4); }), ElementsAre(true, false));
  // The activation overwrites its gradient.
  EXPECT_THAT(sharing([](const Value& x) {
                return x + activation(linear("b", linear("a", x, 4), 4), Activation::tanh);
              }),
              ElementsAre(true, false));
}

TEST(MemoryPlan, ATransformerNeedsMemoryInProportionToItsContextAndNoneForAllItsLogits) {
  const auto bytes = [](Index context, Index vocabulary) {
    const ModelOptions sizes = model_with("gpt2", {{"dropout", "0.1"},
                                                   {"context", std::to_string(context)},
                                                   {"vocabulary", std::to_string(vocabulary)}});
    const Model model(ModelSpec{sizes, {context}, vocabulary}.build());
    const MemoryBudget counted({0, 0});
    const Network network(model, Mode::training, 4);
    return counted.needed().device;
  };
  const double growth = bytes(12'800, 256) / bytes(128, 256);
  EXPECT_LT(growth, 102);
  // On a GPU, attention limits its workspace by taking fewer long samples at once.
  EXPECT_GT(growth, detail::device_is_host() ? 98 : 90);
  EXPECT_LT(bytes(12'800, 50'000) - bytes(12'800, 256), 4 * 12'800 * 50'000.0 * sizeof(float) / 40);
}

/// Passes its input on, and keeps the first sample of the last training batch in a buffer.
class Remember final : public Operator {
 public:
  const char* name() const override { return "remember"; }
  void forward(const OperatorCall& call) const override {
    cast(call.inputs[0], call.output);
    if (call.is_training) cast(call.output.first(call.output.sample_size()), call.parameters[0]);
  }
  void backward(const OperatorCall& /*call*/, const Gradients& gradients) const override {
    EXPECT_TRUE(gradients.parameters[0].values.empty());
    gradients.inputs[0].store(gradients.output);
  }
};

TEST(Model, KeepsStatisticsWithTheWeightsButOutsideEveryBucketAndShard) {
  const Parameter last{{"last", {2}}, Parameter::statistic, constant_initializer(0)};
  const auto forward = [&](const Value& x) {
    return linear("layer", x.graph->add(std::make_unique<Remember>(), {x}, x.shape, {last}), 3);
  };
  const Model model(Graph({2}, forward), 3);
  const ParameterLayout& layout = model.layout();
  EXPECT_GE(model.range_of(0).first, layout.buckets().back().range.end());
  EXPECT_EQ(layout.parts_of(0).size(), 2);
  EXPECT_EQ(std::pair(layout.parameter_count(), layout.value_count()), std::pair(Index{9}, Index{11}));
  EXPECT_EQ(layout.size() % 12, 0);

  const OwnWeights weights(model, 1);
  const auto before = weights.hash();
  const auto inputs = on_device<float>({5, 7});
  testing::inferred(weights, {1, {inputs}});
  EXPECT_EQ(weights.hash(), before);
  const testing::SumPass pass(weights, {1, {inputs}});
  EXPECT_THAT(to_host(weights.stored(0).floats()), ElementsAre(5, 7));
  EXPECT_NE(weights.hash(), before);
}

TEST(ModelSpec, SurvivesItsJson) {
  const std::vector<ModelSpec> specs{
      {model_with("mlp", {{"hidden", "none"}, {"activation", "tanh"}}), {28, 28}, 10},
      {model_with("mlp", {{"hidden", "7,3"}, {"dropout", "0.1"}}), {5}, 1}};
  const std::vector<ModelSpec> read = specs_from_json(specs_to_json(specs), "f");
  ASSERT_EQ(read.size(), 2);
  for (std::size_t i = 0; i < 2; ++i) {
    const auto fields = [](const ModelSpec& s) {
      return std::tuple(s.model, s.value("hidden"), s.value("activation"), s.value("dropout"), s.input_shape,
                        s.outputs);
    };
    EXPECT_EQ(fields(read[i]), fields(specs[i]));
  }
  EXPECT_THAT([] { specs_from_json(R"([{"model": "newer", "input_shape": [1], "outputs": 1}])", "f"); },
              ::testing::ThrowsMessage<Error>(::testing::HasSubstr("f: model is \"newer\"")));
}

}  // namespace
}  // namespace codistill
