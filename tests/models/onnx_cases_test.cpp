#include <gmock/gmock.h>

#include <cmath>
#include <filesystem>
#include <set>

#include "codistill/core/text.hpp"
#include "models/onnx_support.hpp"
#include "support/ranks.hpp"

// The test cases that come with ONNX. They have any number of inputs and no batch, so each becomes several
// models of one input and one output.
namespace codistill {
namespace {

using namespace testing;  // NOLINT(google-build-using-namespace)
using Tensors = std::vector<proto::TensorProto>;

Shape dims_of(const proto::TensorProto& tensor) { return {tensor.dims().begin(), tensor.dims().end()}; }

std::vector<float> floats_of(const proto::TensorProto& tensor) {
  std::vector<float> values(tensor.float_data().begin(), tensor.float_data().end());
  values.resize(element_count(dims_of(tensor)));
  if (!tensor.raw_data().empty())
    std::memcpy(values.data(), tensor.raw_data().data(), tensor.raw_data().size());
  return values;
}

bool is_float(const proto::TensorProto& tensor) { return tensor.data_type() == proto::TensorProto::FLOAT; }

struct Case {
  explicit Case(const std::string& folder) {
    model.ParseFromString(Location(folder + "/model.onnx").read_text());
    std::set<std::string> stored;
    for (const auto& tensor : model.graph().initializer()) stored.insert(tensor.name());
    const auto read = [&](const char* kind, const proto::ValueInfoProto& info, Tensors& tensors) {
      const Location file(fmt::format("{}/test_data_set_0/{}_{}.pb", folder, kind, tensors.size()));
      tensors.emplace_back().ParseFromString(info.type().has_tensor_type() ? file.read_text() : "");
      tensors.back().set_name(info.name());
    };
    for (const auto& input : model.graph().input()) {
      if (!stored.contains(input.name())) read("input", input, inputs);
    }
    for (const auto& output : model.graph().output()) read("output", output, outputs);
    // A norm's further outputs are its statistics, and a pooling's or a dropout's its choices. No model
    // returns those.
    if (model.graph().node_size() == 1 && model.graph().node(0).op_type() != "Split") outputs.resize(1);
  }

  bool is_float32() const {
    const auto is_index = [](const auto& tensor) {
      return std::set<int>{proto::TensorProto::INT64, proto::TensorProto::INT32, proto::TensorProto::BOOL}
          .contains(tensor.data_type());
    };
    return std::ranges::all_of(outputs, is_float) &&
           std::ranges::all_of(inputs, [&](const auto& x) { return is_float(x) || is_index(x); });
  }

  bool has_only_our_operators() const {
    return std::ranges::all_of(model.graph().node(), [all = onnx_operators()](const auto& node) {
      return all.contains(node.op_type());
    });
  }

  /// Its expected output has NumPy's random numbers.
  bool is_random() const {
    const auto& node = model.graph().node(0);
    return node.op_type() == "RandomUniformLike" ||
           (node.op_type() == "Dropout" && inputs.size() == 3 && floats_of(inputs[1])[0] > 0);
  }

  Mode mode() const {
    const auto trains = [](const auto& attribute) {
      return attribute.name() == "training_mode" && attribute.i() == 1;
    };
    return std::ranges::any_of(model.graph().node(0).attribute(), trains) ? Mode::training : Mode::inference;
  }

  proto::ModelProto model;
  Tensors inputs, outputs;
};

/// Which of a case's inputs is the model's, and whether its first axis is then the batch. With none, all are
/// constants, and the model adds its input of 0 to the result.
struct Variant {
  int input = -1;
  bool is_batch = false;
};

proto::ModelProto as_model(const Case& test, Variant variant, const proto::TensorProto& output) {
  proto::ModelProto model = test.model;
  proto::GraphProto& graph = *model.mutable_graph();
  graph.clear_node();
  for (int i = 0; i < std::ssize(test.inputs); ++i) {
    if (variant.input >= 0 && i != variant.input) *graph.add_initializer() = test.inputs[i];
    if (variant.input >= 0) continue;
    *graph.add_node() = make_node("Constant", {}, test.inputs[i].name(), {{"value", {}}});
    *graph.mutable_node(i)->mutable_attribute(0)->mutable_t() = test.inputs[i];
  }
  const std::string name = variant.input >= 0 ? test.inputs[variant.input].name() : "zero";
  const Shape shape = variant.input >= 0 ? dims_of(test.inputs[variant.input]) : Shape();
  if (!variant.is_batch) {
    *graph.add_initializer() = integer_tensor("its shape", shape);
    *graph.add_node() = make_node("Reshape", {"the sample", "its shape"}, name);
  }
  graph.mutable_node()->MergeFrom(test.model.graph().node());
  if (variant.input < 0) *graph.add_node() = make_node("Add", {output.name(), "zero"}, "the sum");
  *graph.add_node() =
      make_node("Unsqueeze", {variant.input < 0 ? "the sum" : output.name()}, "the result", {{"axes", {0}}});
  variant.is_batch ? set_ends(graph, name, shape, output.name())
                   : set_ends(graph, "the sample", {1, element_count(shape)}, "the result");
  return model;
}

/// ONNX's own tolerance, and a little for sums that cancel.
void expect_values(const std::vector<float>& found, const std::vector<float>& expected) {
  ASSERT_EQ(found.size(), expected.size());
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (found[i] == expected[i] || (std::isnan(found[i]) && std::isnan(expected[i]))) continue;
    ASSERT_NEAR(found[i], expected[i], 2e-6 + 1e-3 * std::fabs(expected[i])) << "element " << i;
  }
}

/// Returns the reason if the model is refused. Its own export must give the same.
std::optional<Error> run(const Case& test, Variant variant) {
  SCOPED_TRACE(fmt::format("with input {}{}", variant.input, variant.is_batch ? " as a batch" : ""));
  for (const proto::TensorProto& output : test.outputs) {
    const std::vector<float> inputs =
        variant.input < 0 ? std::vector<float>{0} : floats_of(test.inputs[variant.input]);
    OnnxFile file;
    std::optional<Graph> graph;
    auto refusal = failure_of([&] {
      file = read_bytes(as_model(test, variant, output).SerializeAsString());
      graph = spec_of(file, inputs_of_onnx(file.graph).front().shape).build_plain();
    });
    if (refusal) {
      EXPECT_EQ(refusal->code(), ExitCode::bad_input) << refusal->what();
      return refusal;
    }
    Shape shape = dims_of(output);
    if (variant.is_batch) shape.erase(shape.begin());
    EXPECT_EQ(graph->output_shape(), shape.empty() ? Shape{1} : shape);
    expect_values(outputs_of(file, spec_of(file, graph->inputs()[0].shape).build(), inputs, test.mode()),
                  floats_of(output));
    const auto failure = failure_of([&] {
      SCOPED_TRACE("exported");
      const OnnxFile again = read_bytes(exported(file, *graph));
      expect_values(outputs_of(again, spec_of(again, graph->inputs()[0].shape).build(), inputs, test.mode()),
                    floats_of(output));
    });
    EXPECT_FALSE(failure) << failure->what();
  }
  return std::nullopt;
}

/// The first float input, as a sample or a batch, decides whether the case passes. The other variants may be
/// refused, but not wrong.
std::optional<Error> run_all_variants(const Case& test, Index& models) {
  std::vector<Variant> variants;
  for (int i = 0; i < std::ssize(test.inputs); ++i) {
    if (!is_float(test.inputs[i]) || floats_of(test.inputs[i]).empty()) continue;
    variants.push_back({i});
    if (test.inputs[i].dims_size() > 1 && test.inputs[i].dims(0) > 1) variants.push_back({i, true});
  }
  variants.emplace_back();
  const auto all = onnx_operators();
  const bool needs_constants = std::ranges::any_of(test.model.graph().node(),
                                                   [&](const auto& node) { return all.at(node.op_type()); });
  std::vector<std::optional<Error>> refusals;
  refusals.reserve(variants.size());
  for (const Variant variant : variants) models += refusals.emplace_back(run(test, variant)) ? 0 : 1;
  if (needs_constants) return refusals.back();
  return variants.size() > 1 && variants[1].is_batch && !refusals[1] ? std::nullopt : refusals.front();
}

std::vector<std::filesystem::path> case_folders(const std::vector<std::string>& groups) {
  std::vector<std::filesystem::path> folders;
  for (const std::string& group : groups) {
    for (const auto& entry : std::filesystem::directory_iterator(group)) folders.push_back(entry.path());
  }
  std::ranges::sort(folders);
  return folders;
}

/// Returns the row that the manual has for them.
std::string run_cases(const std::vector<std::filesystem::path>& folders) {
  Index float32 = 0, passed = 0, other_operators = 0, random = 0, models = 0;
  std::vector<std::string> refused;
  for (const std::filesystem::path& folder : folders) {
    SCOPED_TRACE(folder.filename());
    const Case test(folder);
    if (!test.is_float32()) continue;
    ++float32;
    if (!test.has_only_our_operators()) {
      ++other_operators;
      // Not every output needs every node.
      const auto refusal = failure_of([&] {
        for (const auto& output : test.outputs) read_bytes(as_model(test, {}, output).SerializeAsString());
      });
      EXPECT_THAT(refusal ? refusal->what() : "", ::testing::HasSubstr("operators that codistill lacks"));
    } else if (test.is_random()) {
      ++random;
    } else if (const auto refusal = run_all_variants(test, models)) {
      refused.push_back(folder.filename());
      fmt::print("{}: {}\n", refused.back(), refusal->what());
    } else {
      ++passed;
    }
  }
  std::string counts =
      fmt::format("| {} | {} | {} | {} | {} |", float32, passed, other_operators, refused.size(), random);
  fmt::print(
      "Float32 cases, passed, with other operators, refused, random: {}\n{} models gave the expected "
      "output.\n",
      counts, models);
  EXPECT_GT(passed, 450);
  return counts;
}

bool lacks(const char* cases) { return !std::filesystem::exists(cases) && std::getenv("CI") == nullptr; }

TEST(OnnxCases, OfTheInstalledReleaseGiveTheExpectedOutputOrAreRefused) {
  if (job().size() > 1) return;  // More ranks would only repeat it.
  if (lacks(ONNX_TEST_DATA)) GTEST_SKIP() << "libonnx-testdata is not installed";
  auto folders = case_folders({ONNX_TEST_DATA "/node", ONNX_TEST_DATA "/pytorch-converted",
                               ONNX_TEST_DATA "/pytorch-operator", ONNX_TEST_DATA "/simple"});
  // ONNX has since corrected what these two expect.
  std::erase_if(folders, [](const std::filesystem::path& folder) {
    const std::string name = folder.filename();
    return name.starts_with("test_resize_downsample_scales_") && name.ends_with("_align_corners");
  });
  const std::string counts = run_cases(folders);
  // The manual counts the cases of Debian 12's release.
  if (folders.size() == 1070) {
    EXPECT_THAT(Location(DOCS "/tested.md").read_text(), ::testing::HasSubstr(counts));
  }
}

TEST(OnnxCases, OfTheCurrentReleaseGiveTheExpectedOutputOrAreRefused) {
  if (job().size() > 1) return;
  if (lacks(CURRENT_ONNX_CASES)) GTEST_SKIP() << "jobs/test.sh has not installed them";
  EXPECT_THAT(Location(DOCS "/tested.md").read_text(),
              ::testing::HasSubstr(run_cases(case_folders({CURRENT_ONNX_CASES}))));
}

TEST(OnnxOperators, AreAllInTheManual) {
  const std::string manual = Location(DOCS "/onnx.md").read_text();
  for (const auto& [type, takes_only_constants] : onnx_operators())
    EXPECT_THAT(manual, ::testing::HasSubstr("`" + type + "`"));
}

}  // namespace
}  // namespace codistill
