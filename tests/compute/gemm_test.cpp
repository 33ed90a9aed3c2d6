#include <gmock/gmock.h>

#include <bit>

#include "codistill/compute/gemm.hpp"
#include "codistill/compute/layer_kernels.hpp"
#include "support/values.hpp"

namespace codistill {
namespace {

using testing::Draws;
using testing::on_device;

/// Random operands, of which the left has a random share of zeros.
struct SparseProblem {
  explicit SparseProblem(int trial)
      : draws(trial),
        args{.m = draws.between(1, trial % 8 == 7 ? 700 : 90),
             .n = draws.between(1, 300),
             .k = draws.between(1, 200),
             .a = {nullptr, (trial & 1) != 0},
             .b = {nullptr, (trial & 2) != 0},
             .accumulate = (trial & 4) != 0},
        left(draws.floats(args.m * args.k)),
        right(draws.floats(args.k * args.n)),
        before(draws.floats(args.m * args.n)) {
    const float floor = draws.floats(1).front();
    for (float& value : left) value = value < floor ? 0 : value;
    a = on_device(left);
    b = on_device(right);
    args.a.data = a.data();
    args.b.data = b.data();
  }

  std::vector<float> result_of(Gemm variant) const {
    const auto result = on_device(before);
    variant.result = result.data();
    gemm(variant);
    return to_host(result.first(variant.m * variant.n));
  }

  double exact(Index at) const {
    const Gemm& p = args;
    double sum = p.accumulate ? before[at] : 0;
    for (Index k = 0, i = at / p.n, j = at % p.n; k < p.k; ++k) {
      sum += left[p.a.transposed ? k * p.m + i : i * p.k + k] *
             right[p.b.transposed ? j * p.k + k : k * p.n + j];
    }
    return sum;
  }

  Draws draws;
  Gemm args;
  std::vector<float> left, right, before;
  DeviceBuffer<float> a, b;
};

TEST(SparseGemm, AgreesWithSumsOnTheHostInEitherOrder) {
  for (int trial = 0; trial < 48; ++trial) {
    SparseProblem problem(trial);
    Gemm ordered = problem.args;
    ordered.in_order = true;
    ordered.grain_k = problem.draws.between(0, 80);
    const auto fastest = problem.result_of(problem.args);
    const auto in_order = problem.result_of(ordered);
    for (Index at = 0; at < std::ssize(fastest); ++at) {
      const double expected = problem.exact(at);
      ASSERT_NEAR(fastest[at], expected, 5e-5) << "trial " << trial;
      ASSERT_NEAR(in_order[at], expected, 5e-5) << "trial " << trial;
    }
  }
}

// A CPU has kernels of its own for a linear layer with few outputs, and for one with few rows.
TEST(DenseGemm, ThinAndShortLayersAgreeWithThePlainKernel) {
  Draws draws(5);
  for (const auto& [m, n, k] :
       {std::array<Index, 3>{131, 10, 203}, {70, 3, 1280}, {67, 29, 141}, {29, 131, 600}, {128, 40, 515}}) {
    const auto a = on_device(draws.floats(m * k)), b = on_device(draws.floats(n * k));
    for (const bool accumulate : {false, true}) {
      const std::vector<float> before = draws.floats(m * n);
      const auto fastest = on_device(before), plain = on_device(before);
      gemm({m, n, k, {a.data()}, {b.data(), true}, fastest.data(), accumulate});
      reference_gemm({m, n, k, {a.data()}, {b.data(), true}, plain.data(), accumulate});
      ASSERT_THAT(to_host(fastest), ::testing::Pointwise(::testing::FloatNear(1e-4), to_host(plain)))
          << m << " x " << n << " x " << k;
    }
  }
}

TEST(OrderedGemm, GivesARowTheSameBitsInAnyCompany) {
  for (int trial = 0; trial < 64; trial += 2) {
    SparseProblem problem(trial);
    Gemm whole = problem.args;
    whole.in_order = true;
    whole.accumulate = false;
    Gemm part = whole;
    const Index skipped = problem.draws.between(0, whole.m - 1);
    part.m -= skipped;
    part.a.data += skipped * whole.k;
    const auto all = problem.result_of(whole);
    ASSERT_EQ(problem.result_of(part), std::vector(all.begin() + skipped * whole.n, all.end())) << trial;
  }
}

/// (0 + 1) + (2 + 3) and so on, by halves.
float by_halves(std::span<const float> values) {
  if (values.size() == 1) return values.front();
  const std::size_t half = std::bit_ceil(values.size()) / 2;
  return by_halves(values.first(half)) + by_halves(values.subspan(half));
}

TEST(Grains, AreAddedPairwiseByGemmAndByColumnSums) {
  Draws draws(3);
  for (const Index grains : {1, 2, 3, 5, 6, 7, 8, 11, 64, 100, 4096}) {
    const std::vector<float> values = draws.floats(grains);
    const auto column = on_device(values);
    const auto ones = on_device(std::vector<float>(grains, 1));
    const DeviceBuffer<float> sums("sums", 3);
    Gemm args{1, 1, grains, {ones.data()}, {column.data()}, sums.data(), false, Precision::fp32, true, 1};
    gemm(args);
    ++args.result;
    reference_gemm(args);
    sum_columns(column, sums.subspan({2, 1}), false, 1);
    EXPECT_EQ(to_host(sums), std::vector(3, by_halves(values))) << grains << " grains";
  }
}

}  // namespace
}  // namespace codistill
