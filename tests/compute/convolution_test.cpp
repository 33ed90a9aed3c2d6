#include "codistill/compute/convolution.hpp"

#include <cmath>

#include "codistill/compute/math_mode.hpp"
#include "codistill/compute/pool_kernels.hpp"
#include "codistill/core/backend.hpp"
#include "support/ranks.hpp"
#include "support/windows.hpp"

namespace codistill {
namespace {

using testing::Draws;
using ::testing::FloatNear;
using ::testing::Pointwise;
using Values = std::vector<float>;

/// The results of the three passes, in their order, from the definition.
std::array<Values, 3> convolve_on_host(const Convolution& p, const Values& x, const Values& weight,
                                       const Values& grad_y) {
  std::vector<double> y(grad_y.size()), grad_x(x.size()), grad_weight(weight.size());
  const Index in = p.in_channels / p.groups, taps = p.window.taps();
  for (Index output = 0; output < p.batch * p.window.outputs().size(); ++output) {
    for (Index tap = 0; tap < taps; ++tap) {
      const Index input = testing::input_under(p.window, output, tap);
      for (Index pair = 0; input >= 0 && pair < p.out_channels * in; ++pair) {
        const Index group = pair / in / (p.out_channels / p.groups);
        const Index at_x = input * p.in_channels + group * in + pair % in;
        const Index at_weight = pair * taps + tap;
        const Index at_y = output * p.out_channels + pair / in;
        y[at_y] += x[at_x] * weight[at_weight];
        grad_x[at_x] += grad_y[at_y] * weight[at_weight];
        grad_weight[at_weight] += grad_y[at_y] * x[at_x];
      }
    }
  }
  return {Values(y.begin(), y.end()), Values(grad_x.begin(), grad_x.end()),
          Values(grad_weight.begin(), grad_weight.end())};
}

void by_vendor(const Convolution& p) {
  if (p.batch == 0 || !detail::try_vendor_convolution(p)) plain_convolve(p);
}

void expect_right_passes_in(DType dtype, Convolution p, Draws& draws, float tolerance) {
  p.dtype = dtype;
  const auto draw = [&](Index count) { return testing::rounded(draws.floats(count), dtype); };
  const Values x = draw(p.x_size()), weight = draw(p.weight_size()), grad_y = draw(p.y_size());
  const std::array tensors{testing::on_device(x, dtype), testing::on_device(weight, dtype),
                           testing::on_device(grad_y, dtype)};
  const auto workspace = on_device(Values(convolution_workspace(p, true), NAN));
  p.x = tensors[0];
  p.weight = tensors[1];
  p.y = tensors[2];
  p.workspace = workspace;
  for (int pass = 0; Values expected : convolve_on_host(p, x, weight, grad_y)) {
    p.pass = static_cast<Convolution::Pass>(pass++);
    p.accumulate = p.pass != Convolution::forward && draws.between(0, 1) == 1;
    float largest = 0;
    for (float& value : expected) largest = std::max(largest, std::abs(value += p.accumulate ? 2 : 0));
    // Some forms round their result before they add it, and cuDNN's gradient of the weight is rounded too.
    const bool rounds_twice = dtype == DType::bfloat16 && p.accumulate;
    const DType of_result = p.pass == Convolution::backward_weight ? DType::float32 : dtype;
    const DType rounding = backend::is_gpu() ? dtype : of_result;
    for (int form = 0; const auto compute : {convolve, plain_convolve, by_vendor}) {
      const auto result = testing::on_device(Values(expected.size(), p.accumulate ? 2 : NAN), of_result);
      p.result = result;
      compute(p);
      ++form;
      const float slack = rounds_twice && rounding == DType::bfloat16 ? 0x1p-8F * (2 + largest) : 0;
      ASSERT_THAT(testing::as_floats(result),
                  Pointwise(testing::IsNear(tolerance + slack, rounding), expected))
          << "pass " << p.pass << ", form " << form << ", " << 8 * size_of(dtype) << " bits";
    }
  }
}

void expect_right_passes(const Convolution& p, Draws& draws, float tolerance) {
  expect_right_passes_in(DType::float32, p, draws, tolerance);
  Draws others(static_cast<unsigned>(p.x_size()));
  expect_right_passes_in(DType::bfloat16, p, others, tolerance);
}

TEST(Convolution, BothFormsFollowTheDefinitionForRandomWindows) {
  for (unsigned trial = 0; trial < 40 && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    Draws draws(100 * testing::job().rank() + trial);
    const Index groups = std::max<Index>(draws.between(-2, 3), 1);
    const Index most = trial % 4 == 0 ? 20 : 3;
    Convolution p{testing::random_window(draws, false), groups * draws.between(1, most),
                  groups * draws.between(1, most), groups, draws.between(0, 3)};
    const ScopedMathMode mode({.is_reproducible = trial % 5 == 0});
    expect_right_passes(p, draws, 1e-4);
  }
}

// Libraries have kernels of their own for these, and an imported model may have any number of channels.
TEST(Convolution, PointwiseAndDepthwiseOnesFollowTheDefinition) {
  for (unsigned trial = 0; trial < 24 && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    Draws draws(100 * testing::job().rank() + trial);
    const bool is_depthwise = trial % 3 == 2;
    const Index kernel = is_depthwise ? 2 * draws.between(0, 3) + 1 : 1, stride = draws.between(1, 3);
    const auto axis = [&] { return WindowAxis{draws.between(1, 10), kernel, stride, kernel / 2}; };
    const Index in = draws.between(1, trial % 2 == 0 ? 7 : 40);
    const Convolution q{{{}, axis(), axis()},
                        in,
                        is_depthwise ? in : draws.between(1, 40),
                        is_depthwise ? in : 1,
                        draws.between(1, 9)};
    expect_right_passes(q, draws, 4e-4);
  }
}

// A CPU has a kernel of its own for these. The channels cross its panels and blocks, and end within a vector.
TEST(Convolution, WideOnesOnSmallMapsFollowTheDefinition) {
  for (unsigned trial = 0; trial < 6 && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    Draws draws(100 * testing::job().rank() + trial);
    Window window;
    do {
      window = testing::random_window(draws, false);
    } while (window.taps() == 1 || window.outputs().size() * window.taps() > 120);
    expect_right_passes({window, draws.between(32, 70), draws.between(32, 70), 1, draws.between(4, 9)}, draws,
                        4e-4);
  }
  Draws draws(1);
  expect_right_passes({{{}, {2, 3, 1, 1}, {3, 3, 2, 1}}, 133, 130, 1, 5}, draws, 4e-4);
  expect_right_passes({{.width = {9, 3, 1, 1}}, 33, 35, 1, 31}, draws, 4e-4);
}

TEST(Convolution, ThoseThatOneDnnGetsWrongInBFloat16FollowTheDefinition) {
  Draws draws(0);
  for (const Convolution& p : {Convolution{{{}, {5}, {18}}, 40, 51, 1, 4},
                               Convolution{{{}, {7, 3, 2, 1}, {1, 3, 2, 1}}, 26, 47, 1, 4},
                               Convolution{{{5, 4, 3, 1}, {6, 2, 1, 1}, {5, 4, 3, 3}}, 2, 3, 1, 5}})
    expect_right_passes_in(DType::bfloat16, p, draws, 4e-4);
}

// AVX512-BF16 has kernels of its own for even numbers of channels.
TEST(Convolution, OnesOfPairsOfChannelsFollowTheDefinition) {
  Draws draws(3);
  for (int trial = 0; trial < 8 && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    Window window;
    do {
      window = testing::random_window(draws, false);
    } while (window.outputs().size() * window.taps() > 120);
    expect_right_passes_in(
        DType::bfloat16, {window, 2 * draws.between(8, 40), 2 * draws.between(8, 40), 1, draws.between(4, 9)},
        draws, 4e-4);
  }
  // Two blocks of channels in each direction, and of positions.
  expect_right_passes_in(DType::bfloat16, {{{}, {2, 3, 1, 1}, {2, 3, 2, 1}}, 530, 18, 1, 4}, draws, 1e-3);
  expect_right_passes_in(DType::bfloat16, {{{}, {2, 3, 1, 1}, {2, 3, 2, 1}}, 18, 530, 1, 4}, draws, 1e-3);
  expect_right_passes_in(DType::bfloat16, {{.width = {40, 3, 1, 1}}, 16, 18, 1, 31}, draws, 1e-3);
}

// These take Winograd's method on a CPU. An odd side leaves half a patch.
TEST(Convolution, ThreeByThreeOnesFollowTheDefinitionWithAnyPadding) {
  Draws draws(testing::job().rank());
  expect_right_passes({{{}, {9, 3, 1, 1}, {10, 3, 1, 0}}, 32, 80, 1, 3}, draws, 4e-4);
  expect_right_passes({{{}, {7, 3, 1, 2}, {7, 3, 1, 3}}, 80, 32, 1, 2}, draws, 4e-4);
  // With AVX-512, these channels end in half a vector.
  expect_right_passes({{{}, {9, 3, 1, 1}, {8, 3, 1, 1}}, 24, 72, 1, 3}, draws, 4e-4);
  expect_right_passes({{{}, {8, 3, 1, 1}, {9, 3, 1, 1}}, 72, 40, 1, 3}, draws, 4e-4);
}

TEST(Convolution, ThePlainFormJoinsItsBlocksOfPositions) {
  Draws draws(1);
  expect_right_passes({{{}, {}, {150, 101, 1, 50}}, 12, 12, 2, 2}, draws, 2e-4);
}

TEST(Pooling, FollowsTheDefinitionForRandomWindows) {
  for (unsigned trial = 0; trial < 40; ++trial) {
    SCOPED_TRACE(trial);
    Draws draws(100 * testing::job().rank() + trial);
    const Window window = testing::random_window(draws, true);
    const Index batch = draws.between(0, 2), channels = trial % 8 == 0 ? 70 : draws.between(1, 5);
    Values x = draws.floats(batch * window.inputs().size() * channels, 2);
    for (float& value : x) value = std::round(value);  // With ties, of which the first must win.
    const Values grad_y = draws.floats(batch * window.outputs().size() * channels);
    const bool accumulate = trial % 2 == 0;
    Values largest(grad_y.size()), mean(grad_y.size()), grad_largest(x.size(), accumulate ? 1 : 0),
        grad_mean = grad_largest;
    const auto taps = static_cast<float>(window.taps());
    for (Index i = 0; i < std::ssize(grad_y); ++i) {
      Index winner = -1;
      for (Index tap = 0; tap < window.taps(); ++tap) {
        const Index input = testing::input_under(window, i / channels, tap);
        if (input < 0) continue;
        const Index at = input * channels + i % channels;
        if (winner < 0 || x[at] > x[winner]) winner = at;
        mean[i] += x[at] / taps;
        grad_mean[at] += grad_y[i] / taps;
      }
      largest[i] = x[winner];
      grad_largest[winner] += grad_y[i];
    }

    const auto inputs = on_device(x), gradients = on_device(grad_y), y = on_device(grad_y),
               chosen = on_device(grad_y);
    auto grad_x = on_device(Values(x.size(), 1));
    max_pool_forward(window, channels, inputs, y, chosen);
    max_pool_backward(window, channels, chosen, gradients, grad_x, accumulate);
    ASSERT_EQ(to_host(y), largest);
    ASSERT_THAT(to_host(grad_x), Pointwise(FloatNear(1e-5), grad_largest));
    grad_x = on_device(Values(x.size(), 1));
    average_pool_forward(window, channels, inputs, y);
    average_pool_backward(window, channels, gradients, grad_x, accumulate);
    ASSERT_THAT(to_host(y), Pointwise(FloatNear(1e-5), mean));
    ASSERT_THAT(to_host(grad_x), Pointwise(FloatNear(1e-5), grad_mean));
  }
}

TEST(Pooling, PassesANaNOnSoThatTheLossShowsIt) {
  const auto x = on_device(Values{NAN, 1, 1, NAN, 1, 2}), y = on_device(Values(3));
  max_pool_forward({.width = {6, 2, 2}}, 1, x, y, {});
  EXPECT_THAT(to_host(y), ::testing::ElementsAre(::testing::IsNan(), ::testing::IsNan(), 2));
}

}  // namespace
}  // namespace codistill
