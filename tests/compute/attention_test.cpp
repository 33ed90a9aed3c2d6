#include "codistill/compute/attention.hpp"

#include <cmath>
#include <numeric>

#include "support/ranks.hpp"
#include "support/values.hpp"

namespace codistill {
namespace {

/// The cases without a mask have this scale.
constexpr float kOtherScale = 0.2F;

/// An Attention whose `starts` lie on the host, so that its index functions work here.
struct HostAttention : Attention {
  Index tokens() const { return tokens_of(batch - 1).end(); }
};

/// softmax(q kᵀ / √size) v with the whole matrix of weights, in double precision. Its indices are spelt out,
/// so that it checks Attention's too.
std::vector<float> attention_by_definition(const HostAttention& p, const std::vector<float>& qkv) {
  const Index row = (p.heads + 2 * p.kv_heads) * p.head_size;
  std::vector<float> y(p.tokens() * p.width());
  for (Index head = 0; head < p.batch * p.heads; ++head) {
    const Range tokens = p.tokens_of(head / p.heads);
    const Index own = head % p.heads, shared = own * p.kv_heads / p.heads;
    for (Index query = tokens.first; query < tokens.end(); ++query) {
      std::vector<double> sums(p.head_size);
      double total = 0;
      for (Index key = tokens.first; key < (p.is_causal ? query + 1 : tokens.end()); ++key) {
        if (p.window > 0 && query - key >= p.window) continue;
        const float *q = &qkv[query * row + own * p.head_size],
                    *k = &qkv[key * row + (p.heads + shared) * p.head_size];
        double score = 0;
        for (Index d = 0; d < p.head_size; ++d) score += double{q[d]} * k[d];
        const double weight = std::exp(score * (p.is_causal ? 1 / std::sqrt(p.head_size) : kOtherScale));
        total += weight;
        for (Index d = 0; d < p.head_size; ++d) sums[d] += weight * k[p.kv_heads * p.head_size + d];
      }
      for (Index d = 0; d < p.head_size; ++d)
        y[(query * p.heads + own) * p.head_size + d] = static_cast<float>(sums[d] / total);
    }
  }
  return y;
}

struct AttentionResults {
  std::vector<float> y, grad_qkv;
};

std::vector<float> output_gradient(Index size) {
  return testing::rounded(testing::Draws(1).floats(size), DType::bfloat16);
}

AttentionResults both_passes(void (*compute)(const Attention&), Attention p,
                             const std::vector<float>& values) {
  const auto qkv = testing::on_device(values, p.dtype), grad_qkv = testing::on_device(values, p.dtype);
  const auto grad_y = testing::on_device(output_gradient(qkv.size() / p.qkv_width() * p.width()), p.dtype);
  const auto starts =
      testing::on_device(std::vector(p.starts, p.starts + (p.starts != nullptr ? p.batch + 1 : 0)));
  if (p.starts != nullptr) p.starts = starts.data();
  const TypedBuffer y("y", grad_y.size(), p.dtype);
  const DeviceBuffer<float> log_sums("log sums", p.batch * p.heads * p.length),
      workspace("workspace", std::max({plain_attention_workspace(p, true), attention_workspace(p, true),
                                       detail::attention_in_blocks_workspace(p, true)}));
  p.qkv = qkv;
  p.y = y;
  p.log_sums = log_sums;
  p.workspace = workspace;
  compute(p);
  p.grad_y = grad_y;
  p.grad_qkv = grad_qkv;
  compute(p);
  return {testing::as_floats(y), testing::as_floats(grad_qkv)};
}

TEST(Attention, BothFormsFollowTheDefinitionAndAgreeOnDropoutAndGradients) {
  const auto near = [](const std::vector<float>& values) {
    return ::testing::Pointwise(::testing::FloatNear(3e-5), values);
  };
  for (unsigned trial = 0; trial < 12; ++trial) {
    SCOPED_TRACE(trial);
    testing::Draws draws(100 * testing::job().rank() + trial);
    const Attention p{.batch = draws.between(1, 2),
                      .length = draws.between(1, 70),
                      .heads = draws.between(1, 2),
                      .head_size = draws.between(1, 40),
                      .dropout = trial % 2 == 0 ? 0 : 0.3F,
                      .key = {trial, 3, 5},
                      .accumulate = trial % 3 == 0};
    const std::vector<float> qkv = draws.floats(3 * p.batch * p.length * p.width(), 2);
    const AttentionResults tuned = both_passes(attend, p, qkv), plain = both_passes(plain_attend, p, qkv);
    if (p.dropout == 0) {
      ASSERT_THAT(plain.y, near(attention_by_definition({p}, qkv)));
    }
    ASSERT_THAT(tuned.y, near(plain.y));
    ASSERT_THAT(tuned.grad_qkv, near(plain.grad_qkv));
  }
}

TEST(Attention, InBFloat16BothFormsStayNearFloat32) {
  for (unsigned trial = 0; trial < 12; ++trial) {
    SCOPED_TRACE(trial);
    testing::Draws draws(trial);
    Attention p{.batch = draws.between(1, 2),
                .length = draws.between(1, 70),
                .heads = draws.between(1, 2),
                .head_size = trial == 0       ? 80
                             : trial % 4 == 3 ? 7
                                              : 2 * draws.between(1, 20),
                .dropout = trial % 2 == 0 ? 0 : 0.3F,
                .key = {trial, 3, 5},
                .accumulate = trial % 3 == 0};
    const std::vector<float> qkv =
        testing::rounded(draws.floats(3 * p.batch * p.length * p.width(), 2), DType::bfloat16);
    const AttentionResults exact = both_passes(attend, p, qkv);
    p.dtype = DType::bfloat16;
    for (const auto compute : {attend, plain_attend}) {
      const AttentionResults found = both_passes(compute, p, qkv);
      ASSERT_THAT(found.y, ::testing::Pointwise(testing::IsNear(8e-3, p.dtype), exact.y));
      ASSERT_THAT(found.grad_qkv, ::testing::Pointwise(testing::IsNear(1.5e-2, p.dtype), exact.grad_qkv));
    }
  }
}

/// Grouped heads, documents or both, and from trial 6 on no mask. Some documents are longer than a block of
/// queries.
struct PackedCase {
  explicit PackedCase(unsigned trial, Index head_size) : draws(trial) {
    const Index kv_heads = draws.between(1, 2);
    p = {{.batch = draws.between(1, 3),
          .length = trial % 6 == 5 ? 260 : draws.between(2, 40),
          .heads = kv_heads * (trial % 3 == 1 ? 1 : 2),
          .head_size = head_size,
          .kv_heads = kv_heads,
          .key = {trial, 3, 5}}};
    if (trial >= 6) p.is_causal = false, p.scale = kOtherScale;
    if (p.length > 100) p.batch = 2, p.heads = 2, p.kv_heads = 1;
    while (std::ssize(starts) <= p.batch)
      starts.push_back(starts.back() +
                       static_cast<std::int32_t>(starts.size() == 2 ? p.length : draws.between(1, p.length)));
    if (trial % 3 != 0) p.starts = starts.data();
    qkv = testing::rounded(draws.floats(p.tokens() * p.qkv_width(), 2), DType::bfloat16);
  }

  testing::Draws draws;
  std::vector<std::int32_t> starts{0};
  HostAttention p{};
  std::vector<float> qkv;
};

TEST(Attention, GroupedHeadsAndDocumentsFollowTheDefinitionInEveryForm) {
  for (const unsigned trial : {0, 1, 2, 3, 4, 5, 6, 7, 11}) {
    SCOPED_TRACE(trial);
    PackedCase example(trial, 1 + 3 * trial % 11);
    const auto& [draws, starts, p, qkv] = example;
    const AttentionResults plain = both_passes(plain_attend, p, qkv);
    ASSERT_THAT(plain.y, ::testing::Pointwise(::testing::FloatNear(3e-5), attention_by_definition(p, qkv)));

    // The gradient, along a random direction, against a central difference.
    const std::vector<float> direction = example.draws.floats(std::ssize(qkv)),
                             grad_y = output_gradient(std::ssize(plain.y));
    const auto loss_at = [&](float step) {
      std::vector<float> moved = example.qkv;
      for (std::size_t i = 0; i < moved.size(); ++i) moved[i] += step * direction[i];
      return std::inner_product(grad_y.begin(), grad_y.end(),
                                attention_by_definition(example.p, moved).begin(), 0.0);
    };
    ASSERT_NEAR(std::inner_product(direction.begin(), direction.end(), plain.grad_qkv.begin(), 0.0),
                (loss_at(5e-3F) - loss_at(-5e-3F)) / 1e-2, 5e-3);

    example.p.dropout = trial % 2 == 0 ? 0 : 0.3F;
    example.p.accumulate = trial < 3;
    const AttentionResults expected = both_passes(plain_attend, p, qkv);
    for (const auto compute : {attend, detail::attend_in_blocks}) {
      const AttentionResults found = both_passes(compute, p, qkv);
      ASSERT_THAT(found.y, ::testing::Pointwise(::testing::FloatNear(3e-5), expected.y));
      ASSERT_THAT(found.grad_qkv, ::testing::Pointwise(::testing::FloatNear(5e-5), expected.grad_qkv));
    }
  }
}

TEST(Attention, ASlidingWindowFollowsTheDefinitionInEveryFormAndPrecision) {
  for (unsigned trial = 0; trial < 6; ++trial) {
    SCOPED_TRACE(trial);
    PackedCase example(trial, 16);
    example.p.window = trial == 0 ? 1 : example.draws.between(2, example.p.length / 2 + 2);
    const AttentionResults plain = both_passes(plain_attend, example.p, example.qkv);
    ASSERT_THAT(plain.y, ::testing::Pointwise(::testing::FloatNear(3e-5),
                                              attention_by_definition(example.p, example.qkv)));
    for (const auto compute : {attend, detail::attend_in_blocks}) {
      for (const DType dtype : {DType::float32, DType::bfloat16}) {
        example.p.dtype = dtype;
        const auto near = testing::IsNear(dtype == DType::float32 ? 5e-5 : 2e-2, dtype);
        const AttentionResults found = both_passes(compute, example.p, example.qkv);
        ASSERT_THAT(found.y, ::testing::Pointwise(near, plain.y));
        ASSERT_THAT(found.grad_qkv, ::testing::Pointwise(near, plain.grad_qkv));
      }
    }
  }
}

TEST(Attention, InBlocksReadsNoLogSumBeyondADocumentsEnd) {
  // The plain forward pass leaves those as they are, as cuDNN's does.
  const auto mixed = [](const Attention& p) {
    if (!p.grad_qkv.empty()) return detail::attend_in_blocks(p);
    fill(p.log_sums, -INFINITY);
    plain_attend(p);
  };
  const PackedCase example(5, 8);
  EXPECT_THAT(both_passes(mixed, example.p, example.qkv).grad_qkv,
              ::testing::Pointwise(::testing::FloatNear(5e-5),
                                   both_passes(plain_attend, example.p, example.qkv).grad_qkv));
}

// On a GPU these are cuDNN's fused kernels.
TEST(Attention, GroupedHeadsAndDocumentsInBFloat16StayNearFloat32AndRepeatTheirBits) {
  for (const unsigned trial : {0, 1, 2, 5, 6, 7}) {
    SCOPED_TRACE(trial);
    PackedCase example(trial, trial == 0 ? 64 : 16);
    const AttentionResults exact = both_passes(plain_attend, example.p, example.qkv);
    example.p.dtype = DType::bfloat16;
    const AttentionResults found = both_passes(attend, example.p, example.qkv);
    ASSERT_THAT(found.y, ::testing::Pointwise(testing::IsNear(8e-3, DType::bfloat16), exact.y));
    ASSERT_THAT(found.grad_qkv, ::testing::Pointwise(testing::IsNear(2e-2, DType::bfloat16), exact.grad_qkv));
    ASSERT_EQ(both_passes(attend, example.p, example.qkv).grad_qkv, found.grad_qkv);
  }
}

TEST(Attention, DropoutKeepsTheMeanAndHasTheVarianceOfItsProbability) {
  // With equal scores and values of 1, the last query's output is the mean of its 64 factors.
  const Attention p{.batch = 8, .length = 64, .heads = 8, .head_size = 1, .dropout = 0.2F};
  const std::vector<float> y =
      both_passes(attend, p, std::vector<float>(3 * p.batch * p.length * p.width(), 1)).y;
  double sum = 0, squares = 0;
  for (Index head = 0; head < 64; ++head) {
    sum += y[p.in_y(head, 63)];
    squares += std::pow(y[p.in_y(head, 63)] - 1, 2);
  }
  EXPECT_NEAR(sum / 64, 1, 0.03);
  EXPECT_NEAR(squares / 64, 0.2 / 0.8 / 64, 0.002);
}

}  // namespace
}  // namespace codistill
