#include <cmath>

#include "codistill/models/model_spec.hpp"
#include "codistill/nn/network.hpp"
#include "codistill/nn/ops.hpp"
#include "support/networks.hpp"
#include "support/ranks.hpp"
#include "support/values.hpp"

namespace codistill {
namespace {

/// A model that is one norm, after a training pass.
struct NormPass {
  NormPass(const Shape& shape, const std::vector<float>& x, const std::function<Value(Value)>& norm)
      : model(Graph(shape, norm)),
        weights(model, std::uint64_t{0}),
        inputs(on_device(x)),
        outputs(testing::SumPass(weights, {std::ssize(x) / element_count(shape), {inputs}}).outputs) {}

  std::vector<float> parameter(int number) const { return to_host(weights.stored(number).floats()); }

  Model model;
  testing::OwnWeights weights;
  DeviceBuffer<float> inputs;
  std::vector<float> outputs;
};

Value one_batch_norm(const Value& x) { return batch_norm("norm", x); }

TEST(Norms, FindASmallVarianceBesideALargeMeanInALongSignal) {
  constexpr Index kLength = 10'000;
  std::vector<float> x(2 * kLength * 2);
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = i / 2 % 2 == 0 ? 1023.5F : 1024.5F;
  const NormPass batch({kLength, 2}, x, one_batch_norm);
  const NormPass group({kLength, 2}, x, [](const Value& input) { return group_norm("norm", input, 1); });
  for (const NormPass* pass : {&batch, &group}) {
    const std::vector<float>& y = pass->outputs;
    for (std::size_t i = 0; i < x.size(); ++i) ASSERT_NEAR(y[i], 2 * (x[i] - 1024), 1e-3) << i;
  }
  EXPECT_FLOAT_EQ(batch.parameter(2)[1], 102.4F);
  EXPECT_FLOAT_EQ(batch.parameter(3)[1], 0.9F + 0.025F * 20'000 / 19'999);
}

TEST(Norms, KeepTheirRunningStatisticsWhenABatchHasNoVariance) {
  for (const std::vector<float>& x : {std::vector<float>{}, {5, 7}}) {
    const NormPass pass({1, 2}, x, one_batch_norm);
    EXPECT_THAT(pass.outputs, ::testing::Each(::testing::FloatNear(0, 1e-3)));
    EXPECT_THAT(pass.parameter(2), ::testing::ElementsAre(0, 0));
    EXPECT_THAT(pass.parameter(3), ::testing::ElementsAre(1, 1));
  }
}

TEST(Norms, TakeOverTheReluAndThePoolingOfEachBlock) {
  const auto nodes = [](const char* activation) {
    return ModelSpec{
        testing::model_with("cnn", {{"hidden", "none"}, {"activation", activation}}), {8, 8}, 2, "HW"}
        .build()
        .nodes()
        .size();
  };
  // Two blocks, the transpose, and the last layer.
  EXPECT_EQ(nodes("relu"), 2 * 2 + 2);
  EXPECT_EQ(nodes("gelu"), 2 * 4 + 2);
}

}  // namespace
}  // namespace codistill
