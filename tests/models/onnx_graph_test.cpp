#include <gmock/gmock.h>

#include <typeinfo>

#include "models/onnx_mutations.hpp"
#include "support/ranks.hpp"

namespace codistill {
namespace {

using namespace testing;  // NOLINT(google-build-using-namespace)

/// Each node's operator, with the number of parameters that it has. That shows what is fused.
std::vector<std::string> operators_of(const Graph& graph) {
  std::vector<std::string> all;
  for (const auto& node : graph.nodes()) {
    const Operator& op = *node.op;
    all.push_back(fmt::format("{} {}", typeid(op).name(), node.parameters.size()));
  }
  return all;
}

Graph imported(const std::string& name, const Shape& shape, const std::string& layout) {
  const OnnxFile file = read_onnx(Location(ONNX_SAMPLES "/" + name));
  return ModelSpec{{.model = name}, shape, 4, layout, file.graph}.build();
}

TEST(OnnxGraph, OfTorchvisionsResNetHasTheNodesOfTheBuiltInOne) {
  for (const auto& [shape, layout] :
       {std::pair(Shape{3, 64, 48}, "CHW"), std::pair(Shape{64, 48, 3}, "HWC")}) {
    const Graph built_in = ModelSpec{{.model = "resnet18"}, shape, 4, layout}.build();
    std::vector<std::string> found = operators_of(imported("resnet.onnx", shape, layout));
    // The file has the pooling before the last layer as a mean.
    ASSERT_THAT(found.rbegin()[1], ::testing::HasSubstr("Sum"));
    found.rbegin()[1] = operators_of(built_in).rbegin()[1];
    EXPECT_THAT(found, ::testing::ElementsAreArray(operators_of(built_in)));
  }
}

TEST(OnnxGraph, OfOurOwnExportHasTheNodesThatWereExported) {
  for (const char* norm : {"batch", "group", "none"}) {
    const ModelSpec spec{model_with("cnn", {{"channels", "8,16"}, {"norm", norm}}), {2, 8, 6}, 4, "CHW"};
    OnnxFile zeros;
    zeros.read = [](const std::string&, Range elements) { return std::vector<float>(elements.count); };
    const OnnxFile file = read_bytes(exported(zeros, spec.build_plain()));
    EXPECT_THAT(operators_of(spec_of(file, spec.input_shape).build()),
                ::testing::ElementsAreArray(operators_of(spec.build())));
  }
}

// The sanitized tests only import these. Here they also run, beside the model that their export gives.
TEST(OnnxGraph, ThatWasChangedAtRandomComputesWhatItsExportDoes) {
  const OnnxSamples samples;
  int ran = 0;
  for (unsigned trial = 0; trial < 600; ++trial) {
    const unsigned seed = 10'000 * (job().size() * 4 + job().rank()) + trial;
    SCOPED_TRACE(fmt::format("seed {}", seed));
    std::mt19937 random(seed);
    OnnxFile file;
    std::optional<Graph> graph;
    const auto refusal = failure_of([&] {
      file = samples.read(with_mutated_graph(samples.files[trial % samples.files.size()], random));
      graph = spec_for_own_shape(file).build_plain();
    });
    const auto is_large = [](const auto& node) { return element_count(node.output.shape) > 100'000; };
    if (refusal || graph->input_size() > 100'000 || std::ranges::any_of(graph->nodes(), is_large)) continue;
    std::vector<float> inputs(3 * graph->input_size());
    for (float& input : inputs) input = static_cast<float>(random() % 3);
    const std::vector<float> outputs = outputs_of(file, spec_for_own_shape(file).build(), inputs);
    if (!std::ranges::all_of(outputs, [](float y) { return std::fabs(y) < 100; })) continue;
    const OnnxFile again = read_bytes(exported(file, *graph));
    EXPECT_THAT(outputs_of(again, spec_of(again, graph->inputs()[0].shape).build(), inputs),
                ::testing::Pointwise(::testing::FloatNear(1e-3), outputs));
    ++ran;
  }
  EXPECT_GT(ran, 40);
}

}  // namespace
}  // namespace codistill
