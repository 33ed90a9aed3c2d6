#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "codistill/compute/layer_kernels.hpp"
#include "codistill/compute/loss_kernels.hpp"
#include "codistill/compute/metric_kernels.hpp"
#include "support/values.hpp"

// Kernels that reduce along rows or columns, against plain loops in double precision.
namespace codistill {
namespace {

using testing::Draws;
using testing::on_device;

/// On both sides of a CPU's vector, a warp, and the largest team.
constexpr std::array<Index, 9> kWidths{1, 2, 10, 16, 31, 33, 257, 600, 2500};

std::vector<double> exact_log_softmax(std::span<const float> logits, double temperature) {
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit / temperature);
  std::vector<double> logs(logits.size());
  for (std::size_t c = 0; c < logs.size(); ++c) logs[c] = logits[c] / temperature - std::log(sum);
  return logs;
}

TEST(SumColumns, AgreesWithTheHostForAnyShape) {
  Draws draws(1);
  for (const Index width : kWidths) {
    for (const Index rows : {Index{0}, Index{1}, draws.between(2, 40), 60'000 / (width + 40)}) {
      const auto matrix = draws.floats(rows * width);
      const auto before = draws.floats(width);
      const bool accumulate = draws.between(0, 1) == 1;
      const auto sums = on_device(before);
      sum_columns(on_device(matrix), sums, accumulate);
      const auto actual = to_host(sums);
      for (Index c = 0; c < width; ++c) {
        double expected = accumulate ? before[c] : 0;
        for (Index r = 0; r < rows; ++r) expected += matrix[r * width + c];
        ASSERT_NEAR(actual[c], expected, 1e-4) << rows << " x " << width << ", column " << c;
      }
    }
  }
}

// A GPU moves aligned tensors in packs, and others value by value.
TEST(SumColumns, FollowAnActivationsGradientWithTheSameBitsAtAnyAlignment) {
  Draws draws(7);
  for (int trial = 0; trial < 12; ++trial) {
    SCOPED_TRACE(trial);
    const Index width = std::array<Index, 3>{8, 21, 136}.at(trial % 3),
                rows = draws.between(1, 30'000 / width);
    const DType dtype = trial % 2 == 0 ? DType::float32 : DType::bfloat16;
    const bool is_relu = trial < 6;
    const auto gradients = testing::rounded(draws.floats(rows * width), dtype),
               saved = testing::rounded(draws.floats(rows * width), dtype);
    std::vector<float> expected(rows * width), expected_sums(width, 1);
    for (Index i = 0; i < rows * width; ++i)
      expected[i] = gradients[i] * (is_relu ? static_cast<float>(saved[i] > 0) : saved[i]);
    expected = testing::rounded(expected, dtype);
    for (Index i = 0; i < rows * width; ++i) expected_sums[i % width] += expected[i];

    const auto sums_at = [&](Index offset) {
      const TypedBuffer memory("gradients", offset + rows * width, dtype);
      const TypedSpan values = memory.subspan({offset, rows * width});
      write_from_host(gradients, values);
      const auto sums = on_device(std::vector<float>(width, 1));
      (is_relu ? relu_backward : multiply_elements)(values, on_device(saved, dtype), {sums, true});
      EXPECT_EQ(testing::as_floats(values), expected);
      return to_host(sums);
    };
    ASSERT_THAT(sums_at(0), ::testing::Pointwise(::testing::FloatNear(2e-4), expected_sums));
    ASSERT_EQ(sums_at(1), sums_at(0));
  }
}

TEST(LogSoftmax, AgreesWithTheHostForAnyWidth) {
  Draws draws(2);
  constexpr Index kRows = 4;
  for (const Index width : kWidths) {
    const auto logits = draws.floats(kRows * width, 9);
    const DeviceBuffer<float> logs("logs", kRows * width);
    log_softmax(on_device(logits), width, 1.5F, logs);
    const auto actual = to_host(logs);
    for (Index r = 0; r < kRows; ++r) {
      const auto expected = exact_log_softmax(std::span(logits).subspan(r * width, width), 1.5);
      for (Index c = 0; c < width; ++c) ASSERT_NEAR(actual[r * width + c], expected[c], 4e-6) << width;
    }
  }
}

TEST(ChooseClasses, TakesTheFirstOfEqualScoresAndNeverLeavesTheRow) {
  Draws draws(3);
  constexpr Index kRows = 6;
  for (const Index width : kWidths) {
    std::vector<float> scores = draws.floats(kRows * width, static_cast<float>(width) / 8);
    for (float& score : scores) score = std::round(score) - 1000;
    std::fill_n(scores.end() - width, width, NAN);
    const DeviceBuffer<std::int32_t> choices("choices", kRows);
    argmax(on_device(scores), width, choices);
    const auto actual = to_host(choices);
    for (Index r = 0; r < kRows; ++r) {
      const auto row = scores.begin() + r * width;
      ASSERT_EQ(actual[r], std::max_element(row, row + width) - row) << width;
    }
  }
}

TEST(SumSquaresByChunk, CutsAtTheMultiplesOfAChunk) {
  Draws draws(4);
  const auto values = draws.floats(5 * kNormChunk);
  const auto buffer = on_device(values);
  for (int trial = 0; trial < 20; ++trial) {
    const Range range{draws.between(0, 2 * kNormChunk), draws.between(1, trial < 5 ? 9 : 3 * kNormChunk)};
    const Range chunks = chunks_of(range);
    const DeviceBuffer<double> sums("sums", chunks.count);
    sum_squares_by_chunk(buffer, range, sums);
    std::vector<double> expected(chunks.count);
    for (Index i = range.first; i < range.end(); ++i) {
      expected[i / kNormChunk - chunks.first] += std::pow(values[i], 2);
    }
    ASSERT_THAT(to_host(sums), ::testing::Pointwise(::testing::DoubleNear(1e-10), expected));
  }
}

TEST(Checksum, ChangesWithAnyBitAndWithTheOrder) {
  const auto of = [](const std::vector<float>& values) {
    const DeviceBuffer<std::uint64_t> total("checksum", 1);
    checksum(on_device(values), total);
    return to_host(total).front();
  };
  Draws draws(5);
  const auto values = draws.floats(1001);
  EXPECT_EQ(of(values), of(values));
  for (int bit = 0; bit < 32; ++bit) {
    auto changed = values;
    float& value = changed[bit == 0 ? 1000 : draws.between(0, 1000)];
    value = std::bit_cast<float>(std::bit_cast<std::uint32_t>(value) ^ 1U << bit);
    ASSERT_NE(of(changed), of(values)) << bit;
  }
  EXPECT_NE(of({values.rbegin(), values.rend()}), of(values));
}

struct ExactLoss {
  double task = 0, distillation = 0;
  std::vector<double> gradient;
};

ExactLoss exact_loss(const LossSpec& spec, std::span<const float> z, std::int32_t label,
                     const std::vector<std::span<const float>>& peers) {
  const auto width = static_cast<double>(z.size());
  const double t = spec.temperature;
  const auto log_plain = exact_log_softmax(z, 1);
  const auto log_p = exact_log_softmax(z, t);
  std::vector<double> q(z.size()), mean(z.size());
  for (const auto peer : peers) {
    const auto logs = exact_log_softmax(peer, t);
    for (std::size_t c = 0; c < z.size(); ++c) {
      q[c] += std::exp(logs[c]) / peers.size();
      mean[c] += static_cast<double>(peer[c]) / peers.size();
    }
  }
  double divergence = 0;
  for (std::size_t c = 0; c < z.size(); ++c) divergence += std::exp(log_p[c]) * (log_p[c] - std::log(q[c]));
  ExactLoss loss;
  for (std::size_t c = 0; c < z.size(); ++c) {
    const double target =
        spec.label_smoothing / width + (std::cmp_equal(c, label) ? 1 - spec.label_smoothing : 0);
    const double p = std::exp(log_p[c]);
    // By DistillLoss: cross-entropy, KL divergence, squared error.
    const std::array values{-t * t * q[c] * log_p[c], t * t * divergence / width,
                            std::pow(z[c] - mean[c], 2) / width};
    const std::array gradients{t * (p - q[c]), t * p * (log_p[c] - std::log(q[c]) - divergence),
                               2 * (z[c] - mean[c]) / width};
    const auto kind = static_cast<std::size_t>(spec.distill_loss);
    loss.task -= target * log_plain[c];
    loss.distillation += peers.empty() ? 0 : values.at(kind);
    loss.gradient.push_back(std::exp(log_plain[c]) - target +
                            (peers.empty() ? 0 : spec.distill_weight * gradients.at(kind)));
  }
  return loss;
}

TEST(LossAndGradient, AgreeWithTheHostForAnyWidthAndNumberOfPeers) {
  Draws draws(6);
  constexpr Index kRows = 3;
  for (int trial = 0; trial < 54; ++trial) {
    const Index width = kWidths.at(trial % kWidths.size());
    const LossSpec spec{TaskLoss::cross_entropy, trial % 2 == 0 ? 0 : 0.1F,
                        static_cast<DistillLoss>(trial / 9 % 3), 0.7F, trial % 4 < 2 ? 1 : 2.5F};
    const auto peers = static_cast<int>(draws.between(0, 3));
    const Index stride = kRows * width + draws.between(0, 3);
    const auto logits = draws.floats(kRows * width, 4);
    const auto peer_logits = draws.floats(peers * stride, 4);
    std::vector<std::int32_t> labels(kRows);
    for (auto& label : labels) label = static_cast<std::int32_t>(draws.between(0, width - 1));

    const auto outputs = on_device(logits), teachers = on_device(peer_logits);
    const auto sums = on_device(std::vector<RowLoss>(kRows, {1, 2, 0}));
    loss_and_gradient(spec, {.rows = kRows, .classes = on_device(labels)},
                      {width, {0, kRows}, outputs, {peers, teachers.data(), stride}, sums}, 0.5F, 0);
    const auto gradient = to_host(outputs);
    const auto actual = to_host(sums);
    for (Index r = 0; r < kRows; ++r) {
      std::vector<std::span<const float>> peer_rows(peers);
      for (int i = 0; i < peers; ++i)
        peer_rows[i] = std::span(peer_logits).subspan(i * stride + r * width, width);
      const ExactLoss expected =
          exact_loss(spec, std::span(logits).subspan(r * width, width), labels[r], peer_rows);
      ASSERT_NEAR(actual[r].task, 1 + expected.task, 1e-5) << "trial " << trial;
      ASSERT_NEAR(actual[r].distillation, 2 + expected.distillation, 1e-4) << "trial " << trial;
      ASSERT_EQ(actual[r].steps_until_non_finite, 0);
      for (Index c = 0; c < width; ++c) {
        ASSERT_NEAR(gradient[r * width + c], 0.5 * expected.gradient[c], 2e-6) << "trial " << trial;
      }
    }
  }
}

TEST(LossAndGradient, RemembersTheFirstStepWhoseLossWasNotFinite) {
  const auto labels = on_device<std::int32_t>({0, 0});
  const DeviceBuffer<RowLoss> sums("sums", 2);
  for (const Index step : {3, 4, 5}) {
    const auto outputs = on_device<float>({1, 2, 1, step > 3 ? NAN : 2});
    loss_and_gradient({}, {.rows = 2, .classes = labels},
                      {.width = 2, .rows = {0, 2}, .outputs = outputs, .sums = sums}, 1, step);
  }
  EXPECT_EQ(to_host(sums)[0].steps_until_non_finite, 0);
  EXPECT_EQ(to_host(sums)[1].steps_until_non_finite, 5);
}

}  // namespace
}  // namespace codistill
