#include "codistill/compute/attention.hpp"

#include <cmath>

#include "support/ranks.hpp"
#include "support/values.hpp"

namespace codistill {
namespace {

/// softmax(q kᵀ / √size) v with the whole matrix of weights, in double precision.
std::vector<float> attention_by_definition(const Attention& p, const std::vector<float>& qkv) {
  std::vector<float> y(p.batch * p.length * p.width());
  for (Index head = 0; head < p.batch * p.heads; ++head) {
    for (Index query = 0; query < p.length; ++query) {
      std::vector<double> sums(p.head_size);
      double total = 0;
      for (Index key = 0; key <= query; ++key) {
        double score = 0;
        for (Index d = 0; d < p.head_size; ++d)
          score += double{qkv[p.in_qkv(head, query, 0) + d]} * qkv[p.in_qkv(head, key, 1) + d];
        const double weight = std::exp(score / std::sqrt(p.head_size));
        total += weight;
        for (Index d = 0; d < p.head_size; ++d) sums[d] += weight * qkv[p.in_qkv(head, key, 2) + d];
      }
      for (Index d = 0; d < p.head_size; ++d)
        y[p.in_y(head, query) + d] = static_cast<float>(sums[d] / total);
    }
  }
  return y;
}

struct AttentionResults {
  std::vector<float> y, grad_qkv;
};

AttentionResults both_passes(void (*compute)(const Attention&), Attention p,
                             const std::vector<float>& values) {
  const auto qkv = testing::on_device(values, p.dtype), grad_qkv = testing::on_device(values, p.dtype);
  const auto grad_y = testing::on_device(
      testing::rounded(testing::Draws(1).floats(qkv.size() / 3), DType::bfloat16), p.dtype);
  const TypedBuffer y("y", grad_y.size(), p.dtype);
  const DeviceBuffer<float> log_sums("log sums", p.batch * p.heads * p.length),
      workspace("workspace", plain_attention_workspace(p, true));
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
      ASSERT_THAT(plain.y, near(attention_by_definition(p, qkv)));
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
