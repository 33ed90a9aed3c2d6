#include <cmath>
#include <numbers>

#include "codistill/compute/batch.hpp"
#include "codistill/compute/cast.hpp"
#include "codistill/compute/layer_kernels.hpp"
#include "codistill/compute/metric_kernels.hpp"
#include "codistill/compute/strided_gemm.hpp"
#include "support/ranks.hpp"
#include "support/values.hpp"

namespace codistill {
namespace {

using testing::Draws;
using ::testing::ElementsAre;
using ::testing::FloatNear;
using testing::on_device;

TEST(Gather, NormalisesBytesAsADivisionDoes) {
  Draws draws(1);
  for (const Index width : {3, 16, 277}) {
    std::vector<std::uint8_t> table(5 * width);
    for (std::size_t i = 0; i < table.size(); ++i) table[i] = static_cast<std::uint8_t>(i);
    const std::vector<Index> rows{4, 0, 0, 2, 3, 1, 4, 2, 1, 3, 0};
    for (const bool is_standard : {false, true}) {
      const std::vector<float> offset = is_standard ? draws.floats(width, 100) : std::vector<float>(width, 0);
      const std::vector<float> scale = is_standard ? draws.floats(width, 80) : std::vector<float>(width, 255);
      std::vector<float> expected;
      for (const Index row : rows) {
        for (Index c = 0; c < width; ++c)
          expected.push_back((static_cast<float>(table[row * width + c]) - offset[c]) / scale[c]);
      }
      const DeviceBuffer<float> out("batch", std::ssize(expected));
      gather_rows(on_device(table), on_device(rows), width, on_device(offset), on_device(scale), out);
      EXPECT_EQ(to_host(out), expected) << width;
    }
  }
}

TEST(Gemm, AgreesWithSumsOnTheHostForRandomShapes) {
  Draws draws(1);
  for (int trial = 0; trial < 64; ++trial) {
    const Index rows = draws.between(0, 40);
    const Index columns =
        draws.between(1, 40) + (trial >= 48 ? 512 : 0);  // Wide ones take a path of their own.
    const Index depth = trial % 9 == 0 ? 0 : draws.between(1, 70);
    const bool a_transposed = (trial & 1) != 0;
    const bool b_transposed = (trial & 2) != 0;
    const bool accumulate = (trial & 4) != 0;
    const auto a = draws.floats(rows * depth);
    const auto b = draws.floats(depth * columns);
    const auto before = draws.floats(rows * columns);
    const auto device_a = on_device(a);
    const auto device_b = on_device(b);
    for (const auto implementation : {gemm, +[](const Gemm& p) { reference_gemm(with_strides(p)); }}) {
      const auto result = on_device(before);
      implementation({rows,
                      columns,
                      depth,
                      {device_a.data(), a_transposed},
                      {device_b.data(), b_transposed},
                      result.data(),
                      accumulate});
      const auto actual = to_host(result);
      for (Index at = 0; at < rows * columns; ++at) {
        double expected = accumulate ? before[at] : 0;
        for (Index k = 0, i = at / columns, j = at % columns; k < depth; ++k) {
          expected += a[a_transposed ? k * rows + i : i * depth + k] *
                      b[b_transposed ? j * depth + k : k * columns + j];
        }
        ASSERT_NEAR(actual[at], expected, 2e-5) << "trial " << trial;
      }
    }
  }
}

void expect_activation(Activation activation, double (*value)(double), double (*derivative)(double)) {
  std::vector<float> inputs = Draws(2).floats(4001, 12);
  inputs.insert(inputs.end(), {1e-20F, -1e-6F, 1e-3F, 100, -100, 1e30F, -1e30F});
  const auto values = on_device(inputs);
  const DeviceBuffer<float> derivatives("derivatives", values.size());
  add_bias_and_activate(activation, DeviceBuffer<float>("no bias", values.size()), values, derivatives);
  const auto actual_values = to_host(values);
  const auto actual_slopes = to_host(derivatives);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const double expected = value(inputs[i]);
    const double tolerance =
        std::abs(inputs[i]) < 1 ? 6e-7 * std::abs(expected) : 3e-7 * std::max(1.0, expected);
    ASSERT_NEAR(actual_values[i], expected, tolerance) << inputs[i];
    ASSERT_NEAR(actual_slopes[i], derivative(inputs[i]), 5e-7) << inputs[i];
  }
}

TEST(Activations, MatchTheCLibraryInDoublePrecision) {
  static constexpr auto kShare = [](double z) { return std::erfc(-z / std::numbers::sqrt2) / 2; };
  expect_activation(
      Activation::gelu, [](double z) { return z * kShare(z); },
      [](double z) { return kShare(z) + z * std::exp(-z * z / 2) / std::sqrt(2 * std::numbers::pi); });
  expect_activation(
      Activation::tanh, [](double z) { return std::tanh(z); },
      [](double z) { return 1 - std::pow(std::tanh(z), 2); });
  expect_activation(
      Activation::relu, [](double z) { return std::max(z, 0.0); },
      [](double z) { return z > 0 ? 1.0 : 0.0; });
}

TEST(Activations, PassANaNOnSoThatTheLossShowsIt) {
  for (const auto activation : {Activation::relu, Activation::gelu, Activation::tanh, Activation::none}) {
    const auto values = on_device(std::vector<float>(37, NAN));
    add_bias_and_activate(activation, DeviceBuffer<float>("no bias", 37), values, {});
    EXPECT_THAT(to_host(values), ::testing::Each(::testing::IsNan()));
  }
}

std::vector<float> dropped(DropoutKey key, int layer, Index rows, Index width) {
  const auto values = on_device(std::vector<float>(rows * width, 1));
  const auto derivatives = on_device(std::vector<float>(rows * width, 1));
  dropout(0.25F, key, layer, width, values, derivatives);
  EXPECT_EQ(to_host(values), to_host(derivatives));
  return to_host(values);
}

TEST(Dropout, DropsItsShareOfEveryColumnAndKeepsTheMean) {
  constexpr Index kRows = 4000;
  constexpr Index kWidth = 23;
  const auto values = dropped({7, 3, 0}, 0, kRows, kWidth);
  EXPECT_THAT(values, ::testing::Each(::testing::AnyOf(0, ::testing::FloatEq(4.0F / 3))));
  for (Index column = 0; column < kWidth; ++column) {
    double sum = 0;
    for (Index row = 0; row < kRows; ++row) sum += values[row * kWidth + column];
    EXPECT_NEAR(sum / kRows, 1, 0.04) << "column " << column;
  }
}

TEST(Dropout, DependsOnTheRowsIndexInTheBatchButNotOnHowTheBatchIsCut) {
  const auto whole = dropped({7, 3, 0}, 1, 10, 23);
  EXPECT_EQ(dropped({7, 3, 6}, 1, 4, 23), std::vector(whole.begin() + 6 * 23, whole.end()));
  EXPECT_NE(dropped({8, 3, 0}, 1, 10, 23), whole);
  EXPECT_NE(dropped({7, 4, 0}, 1, 10, 23), whole);
  EXPECT_NE(dropped({7, 3, 0}, 2, 10, 23), whole);
}

TEST(LogSoftmax, StaysFiniteForConfidentRows) {
  const auto logits = on_device<float>({1000, 0, -1000, 1, 2, 3});
  const DeviceBuffer<float> logs("logs", 6);
  log_softmax(logits, 3, 2, logs);
  const auto sum = static_cast<float>(std::log(std::exp(0.5) + std::exp(1) + std::exp(1.5)));
  EXPECT_THAT(to_host(logs), ElementsAre(0, -500, -1000, FloatNear(0.5F - sum, 1e-6F),
                                         FloatNear(1 - sum, 1e-6F), FloatNear(1.5F - sum, 1e-6F)));
}

TEST(LogMeanExp, GivesNoInfinityWhereEveryProbabilityUnderflows) {
  const DeviceBuffer<float> mean("mean", 2);
  log_mean_exp(on_device<float>({-500, -1, -2000, -1}), 2, mean, DeviceBuffer<float>("scratch", 2));
  EXPECT_THAT(to_host(mean),
              ElementsAre(FloatNear(-500 - std::numbers::ln2_v<float>, 1e-4F), FloatNear(-1, 1e-7F)));
}

TEST(Bfloat16, RoundsToNearestAndTiesToEven) {
  const auto values =
      on_device<float>({1, 1 + 0x1p-8F, 1 + 0x3p-8F, 1 + 0x1.01p-8F, -3.14159F, INFINITY, NAN});
  const DeviceBuffer<BFloat16> halves("halves", values.size());
  cast(values, halves);
  cast(halves, values);
  EXPECT_THAT(to_host(values),
              ElementsAre(1, 1, 1 + 0x1p-6F, 1 + 0x1p-7F, -3.140625F, INFINITY, ::testing::IsNan()));
}

}  // namespace
}  // namespace codistill
