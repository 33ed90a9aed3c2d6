#include "codistill/compute/token_kernels.hpp"

#include <array>
#include <cmath>

#include "codistill/compute/head_loss.hpp"
#include "support/values.hpp"

namespace codistill {
namespace {

using testing::Draws;
using testing::on_device;

TEST(EmbeddingGradient, AddsEachTokensRowsInOrder) {
  Draws draws(1);
  // The last has more tokens than a GPU sorts at once.
  for (const auto& [count, rows, width] :
       {std::array<Index, 3>{1, 1, 1}, {300, 7, 9}, {150, 400, 40}, {4200, 50, 2}}) {
    std::vector<std::int32_t> tokens(count);
    for (std::int32_t& token : tokens)
      token = static_cast<std::int32_t>(draws.between(-1, rows));  // Both ends are no row.
    const std::vector<float> grad_y = draws.floats(count * width);
    std::vector<float> expected = draws.floats(rows * width);
    const auto table = on_device(expected);
    add_embedding_gradients(on_device(tokens), on_device(grad_y), width, table);
    for (Index at = 0; at < count * width; ++at) {
      const Index token = tokens[at / width];
      if (token >= 0 && token < rows) expected[token * width + at % width] += grad_y[at];
    }
    ASSERT_EQ(to_host(table), expected) << count;
  }
}

TEST(HeadLoss, EqualsTheGeneralLossAndLeavesThePaddingAlone) {
  Draws draws(2);
  constexpr Index kRows = 4;
  for (int trial = 0; trial < 16; ++trial) {
    SCOPED_TRACE(trial);
    const Index width = std::array<Index, 4>{1, 10, 256, 4099}.at(trial % 4),
                stride = divide_up(width, 8) * 8 + trial % 3;
    const DType dtype = trial / 4 % 2 == 0 ? DType::float32 : DType::bfloat16;
    const float smoothing = trial < 8 ? 0 : 0.1F;
    std::vector<float> padded(kRows * stride, 99), dense;
    for (Index at = 0; at < kRows * stride; ++at) {
      if (at % stride < width)
        dense.push_back(padded[at] = testing::rounded(draws.floats(1, 9), dtype).front());
    }
    // The chunk begins at the batch's second row.
    const auto last = static_cast<std::int32_t>(width - 1);
    const auto classes = on_device<std::int32_t>({0, last, kNoTarget, 0, last / 2});
    const DeviceBuffer<RowLoss> sums("sums", 1 + kRows), general_sums("sums", 1 + kRows);
    const auto logits = on_device(padded, dtype);
    const auto general = on_device(dense);
    cross_entropy_in_place({{1, kRows}, logits, width, stride}, classes, smoothing, sums, 0.5F, 0);
    loss_and_gradient({.label_smoothing = smoothing}, {.rows = 1 + kRows, .classes = classes},
                      {.width = width, .rows = {1, kRows}, .outputs = general, .sums = general_sums}, 0.5F,
                      0);

    for (Index at = 0; const float gradient : to_host(general))
      padded[at / width * stride + at % width] = gradient, ++at;
    ASSERT_THAT(testing::as_floats(logits), ::testing::Pointwise(testing::IsNear(1e-6, dtype), padded));
    for (Index r = 0; r <= kRows; ++r)
      ASSERT_NEAR(to_host(sums)[r].task, to_host(general_sums)[r].task, 3e-5);
  }
}

TEST(HeadLoss, RemembersTheFirstStepWhoseLossWasNotFinite) {
  const DeviceBuffer<RowLoss> sums("sums", 3);
  for (const Index step : {3, 4, 5}) {
    const auto logits = on_device<float>({1, 2, 1, step > 3 ? NAN : 2, 1, step > 4 ? INFINITY : 2});
    cross_entropy_in_place({{0, 3}, logits, 2, 2}, on_device<std::int32_t>({0, 0, 0}), 0, sums, 1, step);
  }
  for (int r = 0; r < 3; ++r) EXPECT_EQ(to_host(sums)[r].steps_until_non_finite, r == 0 ? 0 : 4 + r);
}

}  // namespace
}  // namespace codistill
