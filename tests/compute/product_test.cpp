#include <gtest/gtest.h>

#include <bit>

#include "codistill/compute/layer_kernels.hpp"
#include "codistill/compute/matmul.hpp"
#include "support/values.hpp"

namespace codistill {
namespace {

using testing::Draws;
using testing::on_device;

/// Random operands, of which the left has a random share of zeros.
struct SparseProblem {
  explicit SparseProblem(int trial)
      : draws(trial),
        product{.rows = draws.between(1, trial % 8 == 7 ? 700 : 90),
                .columns = draws.between(1, 300),
                .depth = draws.between(1, 200),
                .a = {nullptr, (trial & 1) != 0},
                .b = {nullptr, (trial & 2) != 0},
                .accumulate = (trial & 4) != 0},
        left(draws.floats(product.rows * product.depth)),
        right(draws.floats(product.depth * product.columns)),
        before(draws.floats(product.rows * product.columns)) {
    const float floor = draws.floats(1).front();
    for (float& value : left) value = value < floor ? 0 : value;
    a = on_device(left);
    b = on_device(right);
    product.a.data = a.data();
    product.b.data = b.data();
  }

  std::vector<float> result_of(Product variant) const {
    const auto result = on_device(before);
    variant.result = result.data();
    multiply(variant);
    return to_host(result.first(variant.rows * variant.columns));
  }

  double exact(Index at) const {
    const Product& p = product;
    double sum = p.accumulate ? before[at] : 0;
    for (Index k = 0, i = at / p.columns, j = at % p.columns; k < p.depth; ++k) {
      sum += left[p.a.transposed ? k * p.rows + i : i * p.depth + k] *
             right[p.b.transposed ? j * p.depth + k : k * p.columns + j];
    }
    return sum;
  }

  Draws draws;
  Product product;
  std::vector<float> left, right, before;
  DeviceBuffer<float> a, b;
};

TEST(SparseProduct, AgreesWithSumsOnTheHostInEitherOrder) {
  for (int trial = 0; trial < 48; ++trial) {
    SparseProblem problem(trial);
    Product ordered = problem.product;
    ordered.in_order = true;
    ordered.grain_depth = problem.draws.between(0, 80);
    const auto fastest = problem.result_of(problem.product);
    const auto in_order = problem.result_of(ordered);
    for (Index at = 0; at < std::ssize(fastest); ++at) {
      const double expected = problem.exact(at);
      ASSERT_NEAR(fastest[at], expected, 5e-5) << "trial " << trial;
      ASSERT_NEAR(in_order[at], expected, 5e-5) << "trial " << trial;
    }
  }
}

TEST(OrderedProduct, GivesARowTheSameBitsInAnyCompany) {
  for (int trial = 0; trial < 64; trial += 2) {
    SparseProblem problem(trial);
    Product whole = problem.product;
    whole.in_order = true;
    whole.accumulate = false;
    Product part = whole;
    const Index skipped = problem.draws.between(0, whole.rows - 1);
    part.rows -= skipped;
    part.a.data += skipped * whole.depth;
    const auto all = problem.result_of(whole);
    ASSERT_EQ(problem.result_of(part), std::vector(all.begin() + skipped * whole.columns, all.end()))
        << trial;
  }
}

/// (0 + 1) + (2 + 3) and so on, by halves.
float by_halves(std::span<const float> values) {
  if (values.size() == 1) return values.front();
  const std::size_t half = std::bit_ceil(values.size()) / 2;
  return by_halves(values.first(half)) + by_halves(values.subspan(half));
}

TEST(Grains, AreAddedPairwiseByProductsAndByColumnSums) {
  Draws draws(3);
  for (const Index grains : {1, 2, 3, 5, 6, 7, 8, 11, 64, 100, 4096}) {
    const std::vector<float> values = draws.floats(grains);
    const auto column = on_device(values);
    const auto ones = on_device(std::vector<float>(grains, 1));
    const DeviceBuffer<float> sums("sums", 3);
    Product product{1,           1,     grains,          {ones.data()}, {column.data()},
                    sums.data(), false, Precision::fp32, true,          1};
    multiply(product);
    ++product.result;
    multiply_plainly(product);
    sum_columns(column, sums.window({2, 1}), false, 1);
    EXPECT_EQ(to_host(sums), std::vector(3, by_halves(values))) << grains << " grains";
  }
}

}  // namespace
}  // namespace codistill
