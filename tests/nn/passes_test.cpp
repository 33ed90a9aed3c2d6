#include "codistill/nn/passes.hpp"

#include <cmath>

#include "codistill/core/host_access.hpp"
#include "nn/gradient_cases.hpp"
#include "support/networks.hpp"
#include "support/ranks.hpp"

namespace codistill {
namespace {

using testing::Draws;
using testing::model_with;
using testing::OwnWeights;
using testing::RandomInputs;
using Values = std::vector<float>;

/// Of a training pass with random weights and a random gradient of the outputs, by the parameters' names.
struct PassResult {
  PassResult(Graph graph, Index vocabulary, Index rows = 6) {
    const Model model(std::move(graph));
    const OwnWeights weights(model);
    const std::vector<Parameter>& parameters = model.graph().parameters();
    Draws draws(7);
    for (int i = 0; i < std::ssize(parameters); ++i) {
      Values values = draws.floats(element_count(parameters[i].shape), 0.8F);
      for (float& value : values) value = parameters[i].is_variance ? 1 + value : value;
      write_from_host(values, weights.stored(i));
    }
    weights.update_working_copy();
    const RandomInputs inputs(draws, model.graph(), rows, vocabulary);
    const auto grad_outputs = on_device(draws.floats(rows * model.graph().output_size()));
    const auto flat = on_device(Values(model.layout().size(), NAN));
    const auto loss = [&](Range chunk, Floats found) {
      ++chunks;
      for (const float value : to_host(found)) outputs.push_back(value);
      copy(grad_outputs.subspan({chunk.first * model.graph().output_width(), found.size()}), found);
    };
    Network(model, Mode::training, rows).train(weights, inputs.batch, {1, 2, 3}, loss, {flat});
    for (int i = 0; i < std::ssize(parameters); ++i) {
      if (parameters[i].role == Parameter::statistic)
        statistics[parameters[i].name] = to_host(weights.stored(i).floats());
      if (parameters[i].is_trained())
        gradients[parameters[i].name] = to_host(flat.subspan(model.range_of(i)));
    }
  }

  Values all_gradients() const {
    Values all;
    for (const auto& [name, values] : gradients) all.insert(all.end(), values.begin(), values.end());
    return all;
  }

  Values outputs;
  std::map<std::string, Values> gradients, statistics;
  int chunks = 0;
};

double relative_error(const Values& found, const Values& expected) {
  double error = 0, norm = 1e-30;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(found.at(i) - expected[i], 2);
    norm += std::pow(expected[i], 2);
  }
  return std::sqrt(error / norm);
}

/// check(the plain result, a function that gives the same graph again, its vocabulary) for each small case.
template <class Check>
void for_each_case(const Check& check) {
  for (const auto& [name, tested] : testing::gradient_cases()) {
    for (unsigned trial = 0; trial < (tested.is_large ? 0 : std::min(tested.trials, 8U)); ++trial) {
      SCOPED_TRACE(name + ", trial " + std::to_string(trial));
      const auto make_graph = [&, &make = tested.make_graph] {
        Draws draws(trial);
        return make(draws);
      };
      check(name, PassResult(make_graph(), tested.vocabulary), make_graph, tested.vocabulary);
    }
  }
}

Index count_steps(const Model& model, Schedule::Step::Kind kind) {
  return std::ranges::count(Schedule(model, Mode::training).steps, kind, &Schedule::Step::kind);
}

TEST(Recompute, GivesTheSameBitsInEitherPrecision) {
  Index recomputed = 0;
  for_each_case([&](const std::string&, const PassResult&, const auto& make_graph, Index vocabulary) {
    for (const bool is_narrow : {false, true}) {
      const auto build = [&](bool again) {
        Graph graph = make_graph();
        if (is_narrow) autocast(graph);
        if (again) recompute(graph);
        return graph;
      };
      recomputed += count_steps(Model(build(true)), Schedule::Step::recompute);
      const PassResult kept(build(false), vocabulary), again(build(true), vocabulary);
      ASSERT_EQ(again.outputs, kept.outputs);
      ASSERT_EQ(again.gradients, kept.gradients);
      ASSERT_EQ(again.statistics, kept.statistics);
    }
  });
  EXPECT_GT(recomputed, 300);
}

TEST(Recompute, LeavesATwelveLayerTransformerLessThanAThirdOfItsActivations) {
  const ModelSpec spec{model_with("gpt2", {{"layers", "12"}}), {128}, 256};
  for (const Precision precision : {Precision::fp32, Precision::bf16}) {
    const Model kept(spec.build({precision})), again(spec.build({precision, true}));
    EXPECT_LT(3 * MemoryPlan(Schedule(again, Mode::training)).bytes,
              MemoryPlan(Schedule(kept, Mode::training)).bytes);
    // All but the last block, without the linear layer and the sum that end each.
    EXPECT_EQ(count_steps(again, Schedule::Step::recompute), 11 * 7);
  }
}

// Rounding may tip a ReLU or a maximum over, so a single trial may be far off.
TEST(Autocast, StaysNearFloat32ForEveryOperatorAndModel) {
  std::map<std::string, std::vector<double>> errors;
  for_each_case(
      [&](const std::string& name, const PassResult& exact, const auto& make_graph, Index vocabulary) {
        Graph graph = make_graph();
        autocast(graph);
        const PassResult rounded(std::move(graph), vocabulary);
        EXPECT_LT(relative_error(rounded.outputs, exact.outputs), 0.05);
        errors[name].push_back(relative_error(rounded.all_gradients(), exact.all_gradients()));
        EXPECT_LT(errors[name].back(), 0.5);
      });
  for (auto& [name, of_trials] : errors) {
    std::ranges::sort(of_trials);
    EXPECT_LT(of_trials[of_trials.size() / 2], 0.04) << name;
    EXPECT_EQ(of_trials.back() > 1e-4, name != "embedding") << name << ": it must really be rounded";
  }
}

TEST(Autocast, GivesATransformerAFloat32ResidualStreamAndNoCast) {
  const Graph graph = ModelSpec{model_with("gpt2", {}), {128}, 256}.build({Precision::bf16});
  for (const Graph::Node& node : graph.nodes()) {
    const std::string name = node.op->name();
    const bool is_wide = name == "add" || name == "embedding" || &node == &graph.nodes().back();
    EXPECT_NE(name, "cast");
    EXPECT_EQ(graph.dtypes()[node.output.id], is_wide ? DType::float32 : DType::bfloat16) << name;
  }
  for (const Parameter& parameter : graph.parameters()) {
    const bool is_matrix = parameter.shape.size() == 2 && parameter.name != "transformer.wpe.weight";
    EXPECT_EQ(parameter.dtype, is_matrix ? DType::bfloat16 : DType::float32) << parameter.name;
  }
}

TEST(Autocast, LeavesALayerInFloat32IfAnotherOperatorReadsItsWeightSo) {
  Graph graph({2}, [](const Value& x) {
    const Parameter weight = testing::parameter("weight", {2, 2});
    return linear(x, {weight}, false) + copy_view(*x.graph, weight, {0, {2}, {1}});
  });
  autocast(graph);
  EXPECT_EQ(graph.parameters().front().dtype, DType::float32);
  EXPECT_THAT(graph.dtypes(), ::testing::Each(DType::float32));
}

TEST(Freeze, LeavesTheOtherGradientsAsTheyAre) {
  Draws draws(1);
  Index frozen = 0;
  for_each_case([&](const std::string&, PassResult expected, const auto& make_graph, Index vocabulary) {
    std::vector<std::string> names;
    for (const auto& [name, values] : expected.gradients) {
      if (draws.between(0, 1) == 0) names.push_back(name);
    }
    for (const std::string& name : names) expected.gradients.erase(name);
    frozen += std::ssize(names);
    Graph graph = make_graph();
    freeze(graph, names);
    const PassResult found(std::move(graph), vocabulary);
    ASSERT_EQ(found.outputs, expected.outputs);
    ASSERT_EQ(found.gradients, expected.gradients);
  });
  EXPECT_GT(frozen, 100);
}

TEST(Freeze, KeepsOneCopyOfAWeightInTheDtypeThatIsRead) {
  ModelSpec spec{model_with("mlp", {{"hidden", "64"}}), {32}, 8};
  spec.freeze = "layers.0";
  const Model model(spec.build({Precision::bf16}));
  const OwnWeights weights(model, 1);
  EXPECT_EQ(model.layout().size(), 64 * 8 + 8);
  EXPECT_EQ(weights.working_copy().size(), model.layout().size());
  EXPECT_EQ(std::pair(weights.frozen()[0].size(), weights.frozen()[1].size()),
            std::pair(Index{64}, Index{64 * 32}));
  // Nothing before the second layer needs a backward pass.
  EXPECT_EQ(count_steps(model, Schedule::Step::backward), 1);
}

TEST(Head, InChunksGivesWhatItGivesAtOnce) {
  constexpr Index kVocabulary = 20'000, kLength = 70;
  const Index rows = detail::device_is_host() ? 9 : 16;
  const auto build = [&](bool has_head) {
    Graph graph({{{"tokens", {kLength}}, DType::int32}}, [&](const std::vector<Value>& inputs) {
      const Value x = layer_norm("norm", embedding("table", inputs[0], kVocabulary, 3, 1));
      return linear("table", x, kVocabulary, {.bias = false});
    });
    if (has_head) graph.mark_head();
    return graph;
  };
  const PassResult chunked(build(true), kVocabulary, rows), whole(build(false), kVocabulary, rows);
  EXPECT_GT(chunked.chunks, 1);
  EXPECT_EQ(whole.chunks, 1);
  EXPECT_LT(relative_error(chunked.outputs, whole.outputs), 1e-6);
  EXPECT_LT(relative_error(chunked.all_gradients(), whole.all_gradients()), 1e-5);
}

TEST(Head, HasTheSameChunksInModelsOfAnyWidthSoThatTheyCanTeachEachOther) {
  const auto chunk_rows = [](const char* width) {
    return ModelSpec{testing::model_with("gpt2", {{"width", width}, {"vocabulary", "50257"}}), {128}, 50257}
        .build()
        .chunk_rows(1000);
  };
  EXPECT_LT(chunk_rows("8"), 128'000);
  EXPECT_EQ(chunk_rows("1280"), chunk_rows("8"));
}

TEST(Graph, TakesSeveralInputsOfTheirOwnDtypes) {
  const std::vector<InputSpec> specs{{{"tokens", {2}}, DType::int32}, {{"offsets", {2, 1}}}};
  const Model model(Graph(specs, [](const std::vector<Value>& inputs) {
    return embedding("table", inputs[0], 3, 1, 1) + inputs[1];
  }));
  const OwnWeights weights(model, Values{10, 20, 30, 0});
  const auto tokens = on_device<std::int32_t>({2, 0});
  const auto offsets = on_device<float>({1, 2});
  const testing::SumPass pass(weights, {1, {tokens, offsets}});
  EXPECT_THAT(pass.outputs, ::testing::ElementsAre(31, 12));
  EXPECT_THAT(pass.gradients, ::testing::ElementsAre(1, 0, 1, 0));
  EXPECT_THROW(testing::inferred(weights, {1, {offsets, offsets}}), std::logic_error);
  EXPECT_THROW(testing::inferred(weights, {1, {tokens}}), std::logic_error);
}

}  // namespace
}  // namespace codistill
