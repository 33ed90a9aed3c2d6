#include <gmock/gmock.h>

#include <fstream>
#include <sstream>

#include "codistill/compute/attention.hpp"
#include "codistill/compute/backends/cudnn.hpp"
#include "codistill/compute/convolution.hpp"
#include "support/networks.hpp"

// The real cuDNN plans our graphs for an H100, of which it needs only a description.
namespace codistill {
namespace {

using ::testing::Each;
using ::testing::SizeIs;

class CudnnPlans : public ::testing::Test {
 protected:
  void SetUp() override {
    if (cudnnGetVersion() < 91100) GTEST_SKIP() << "planning without a GPU needs cuDNN 9.11";
    std::ostringstream description;
    description << std::ifstream("tests/cudnn_plans/h100.json").rdbuf();
    cudnn::described_device = {description.str(), 90};
  }

  /// Of every pass of the model's operators of one kind.
  static std::vector<Form> forms_of(const ModelSpec& spec, Precision precision, Index batch,
                                    std::string_view kind) {
    const ScopedMathMode mode({.allows_tf32 = precision == Precision::tf32});
    const Graph graph = spec.build({precision});
    std::vector<Form> forms;
    for (const Graph::Node& node : graph.nodes()) {
      if (node.op->name() != kind) continue;
      const DType dtype = graph.dtypes()[node.output.id];
      for (const Form form : node.op->forms({batch, true, dtype, dtype, 0})) forms.push_back(form);
    }
    return forms;
  }
};

// A GPU leaves most 1×1 convolutions to cuBLAS.
TEST_F(CudnnPlans, EveryPassOfResNet50HasADeterministicEngine) {
  const ModelSpec resnet50{{"resnet50"}, {3, 224, 224}, 1000, "CHW"};
  for (const Precision precision : {Precision::bf16, Precision::tf32, Precision::fp32}) {
    const std::vector<Form> forms = forms_of(resnet50, precision, 128, "convolution");
    EXPECT_THAT(forms, SizeIs(53 * 3));
    EXPECT_THAT(forms, Each(::testing::AnyOf(Form::vendor_convolution, Form::gemm)))
        << static_cast<int>(precision);
  }
}

TEST_F(CudnnPlans, TheAttentionOfGpt2IsFusedInBFloat16WithoutDropout) {
  if (!HAS_CUDNN_FRONTEND) GTEST_SKIP() << "needs cudnn-frontend";
  const auto gpt2 = [](const char* dropout) {
    return ModelSpec{testing::model_with("gpt2", {{"layers", "12"},
                                                  {"width", "768"},
                                                  {"heads", "12"},
                                                  {"context", "1024"},
                                                  {"vocabulary", "50257"},
                                                  {"dropout", dropout}}),
                     {1024},
                     50257};
  };
  EXPECT_EQ(forms_of(gpt2("0"), Precision::bf16, 16, "attention"), std::vector(12, Form::fused_attention));
  EXPECT_EQ(forms_of(gpt2("0"), Precision::fp32, 16, "attention"),
            std::vector(12, Form::attention_in_blocks));
  EXPECT_EQ(forms_of(gpt2("0.1"), Precision::bf16, 16, "attention"),
            std::vector(12, Form::attention_in_blocks));
}

TEST_F(CudnnPlans, GroupedHeadsAndDocumentsAreFused) {
  if (!HAS_CUDNN_FRONTEND) GTEST_SKIP() << "needs cudnn-frontend";
  Attention p{
      .batch = 4, .length = 2048, .heads = 9, .head_size = 64, .kv_heads = 3, .dtype = DType::bfloat16};
  EXPECT_EQ(attention_form(p, true), Form::fused_packed_attention);
  const std::vector<std::int32_t> starts{0, 10, 2058, 2100, 3000};
  p.starts = starts.data();
  EXPECT_EQ(attention_form(p, true), Form::fused_packed_attention);
}

}  // namespace
}  // namespace codistill
