#include <gmock/gmock.h>

#include <array>
#include <cmath>

#include "codistill/compute/layer_kernels.hpp"
#include "codistill/compute/math_mode.hpp"
#include "codistill/compute/strided_gemm.hpp"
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
             .a = {{}, (trial & 1) != 0},
             .b = {{}, (trial & 2) != 0},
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
    const auto fastest = problem.result_of(problem.args);
    const ScopedMathMode ordered({.is_reproducible = true});
    const auto in_order = problem.result_of(problem.args);
    for (Index at = 0; at < std::ssize(fastest); ++at) {
      const double expected = problem.exact(at);
      ASSERT_NEAR(fastest[at], expected, 5e-5) << "trial " << trial;
      ASSERT_NEAR(in_order[at], expected, 5e-5) << "trial " << trial;
    }
  }
}

// A CPU has kernels of its own for a linear layer with few outputs, few rows or a small weight.
TEST(DenseGemm, ThinAndShortLayersAgreeWithThePlainKernel) {
  Draws draws(5);
  for (const auto& [m, n, k] : {std::array<Index, 3>{131, 10, 203},
                                {70, 3, 1280},
                                {67, 29, 141},
                                {29, 131, 600},
                                {128, 40, 515},
                                {517, 75, 61},
                                {300, 200, 5},
                                {64, 33, 1100},
                                {1, 333, 576},
                                {3, 130, 77},
                                {4, 257, 1030}}) {
    const auto a = on_device(draws.floats(m * k)), b = on_device(draws.floats(n * k));
    for (const bool accumulate : {false, true}) {
      const std::vector<float> before = draws.floats(m * n);
      const auto fastest = on_device(before), plain = on_device(before);
      gemm({m, n, k, {a.data()}, {b.data(), true}, fastest.data(), accumulate});
      reference_gemm(with_strides({m, n, k, {a.data()}, {b.data(), true}, plain.data(), accumulate}));
      ASSERT_THAT(to_host(fastest), ::testing::Pointwise(::testing::FloatNear(1e-4), to_host(plain)))
          << m << " x " << n << " x " << k;
    }
  }
}

/// Random matrices [count, rows, columns], with NaNs in the gaps between their rows and between each other.
struct SpacedMatrices {
  SpacedMatrices(Draws& draws, Index count, Index rows, Index columns, bool transposed)
      : width(transposed ? rows : columns),
        row_stride(padded_width(width) + (width > 1024 ? 0 : draws.between(0, 3))),
        matrix_stride((transposed ? columns : rows) * row_stride + draws.between(0, 3)),
        is_transposed(transposed),
        values(count * matrix_stride, NAN) {
    for (Index i = 0; i < count * rows * columns; ++i)
      at(i / (rows * columns), i / columns % rows, i % columns) = draws.floats(1).front();
    memory = on_device(values);
  }

  float& at(Index matrix, Index row, Index column) {
    return values[matrix * matrix_stride +
                  (is_transposed ? column * row_stride + row : row * row_stride + column)];
  }
  template <class Pointer>
  StridedMatrices<Pointer> view() const {
    return {memory.data(), row_stride, matrix_stride, is_transposed};
  }

  Index width, row_stride, matrix_stride;
  bool is_transposed;
  std::vector<float> values;
  DeviceBuffer<float> memory;
};

TEST(StridedGemm, AgreesWithSumsOnTheHostAndTouchesNoGap) {
  Draws draws(7);
  for (int trial = 0; trial < 32; ++trial) {
    // In three quarters of the trials, one extent is as odd and as wide as a vocabulary, so a GPU cuts it in
    // two.
    const auto extent = [&](int number) {
      return trial / 8 == number ? 1024 + draws.between(1, 7) : draws.between(1, 12);
    };
    const Index m = extent(1), n = extent(2), k = extent(3), count = draws.between(1, 3);
    const bool accumulate = (trial & 4) != 0;
    SpacedMatrices a(draws, count, m, k, (trial & 1) != 0), b(draws, count, k, n, (trial & 2) != 0),
        result(draws, count, m, n, false);
    strided_gemm({m, n, k, a.view<ConstTypedPointer>(), b.view<ConstTypedPointer>(),
                  result.view<TypedPointer>(), accumulate, count});
    for (Index at = 0; at < count * m * n; ++at) {
      const Index matrix = at / (m * n), i = at / n % m, j = at % n;
      double sum = accumulate ? result.at(matrix, i, j) : 0;
      for (Index l = 0; l < k; ++l) sum += a.at(matrix, i, l) * b.at(matrix, l, j);
      result.at(matrix, i, j) = static_cast<float>(sum);
    }
    ASSERT_THAT(to_host(result.memory),
                ::testing::Pointwise(::testing::NanSensitiveFloatNear(1e-4), result.values))
        << trial;
  }
}

TEST(OrderedGemm, GivesARowTheSameBitsInAnyCompany) {
  for (int trial = 0; trial < 64; trial += 2) {
    SparseProblem problem(trial);
    Gemm whole = problem.args;
    const ScopedMathMode ordered({.is_reproducible = true});
    whole.accumulate = false;
    Gemm part = whole;
    const Index skipped = problem.draws.between(0, whole.m - 1);
    part.m -= skipped;
    part.a.data = part.a.data + skipped * whole.k;
    const auto all = problem.result_of(whole);
    ASSERT_EQ(problem.result_of(part), std::vector(all.begin() + skipped * whole.n, all.end())) << trial;
  }
}

void expect_right_in_bfloat16(Draws& draws, Gemm p, DType of_result) {
  SCOPED_TRACE(::testing::Message() << p.m << " x " << p.n << " x " << p.k << ", " << p.a.transposed
                                    << p.b.transposed);
  const std::vector<float> before = testing::rounded(draws.floats(p.m * p.n), of_result);
  const std::vector<float> left = testing::rounded(draws.floats(p.m * p.k), DType::bfloat16),
                           right = testing::rounded(draws.floats(p.k * p.n), DType::bfloat16);
  std::vector<float> expected(p.m * p.n);
  for (Index at = 0; at < p.m * p.n; ++at) {
    double sum = p.accumulate ? before[at] : 0;
    for (Index k = 0, i = at / p.n, j = at % p.n; k < p.k; ++k)
      sum += left[p.a.transposed ? k * p.m + i : i * p.k + k] *
             right[p.b.transposed ? j * p.k + k : k * p.n + j];
    expected[at] = static_cast<float>(sum);
  }
  // A NaN follows each operand, so that a read beyond its end shows.
  const auto with_end = [](std::vector<float> values) {
    values.push_back(NAN);
    return on_device(values, DType::bfloat16);
  };
  const TypedBuffer a = with_end(left), b = with_end(right);
  p.a.data = a.data();
  p.b.data = b.data();
  for (const bool by_vendor : {false, true}) {
    const TypedBuffer result =
        on_device(p.accumulate ? before : std::vector<float>(before.size(), NAN), of_result);
    p.result = result.data();
    const detail::BFloat16Gemm typed{p.m,
                                     p.n,
                                     p.k,
                                     {a.data().as<BFloat16>(), p.a.transposed},
                                     {b.data().as<BFloat16>(), p.b.transposed},
                                     p.result,
                                     p.accumulate};
    if (!by_vendor || !detail::try_vendor_gemm(typed)) gemm(p);
    ASSERT_THAT(testing::as_floats(result), ::testing::Pointwise(testing::IsNear(5e-4, of_result), expected))
        << by_vendor;
  }
}

TEST(BFloat16Gemm, SumsInFloat32AndRoundsOnce) {
  Draws draws(9);
  const auto trial = [&](int number, Index m, Index n, Index k) {
    expect_right_in_bfloat16(
        draws, {m, n, k, {{}, (number & 1) != 0}, {{}, (number & 2) != 0}, {}, (number & 4) != 0},
        (number & 8) != 0 ? DType::bfloat16 : DType::float32);
  };
  for (int number = 0; number < 48 && !HasFailure(); ++number)
    trial(number, draws.between(1, 80), draws.between(1, 140), draws.between(1, 70));
  // Each crosses a CPU's blocks along one dimension.
  for (int number = 0; number < 16 && !HasFailure(); ++number) {
    trial(number, 7, 70, 4501);
    trial(number, 2101, 3, 9);
    trial(number, 2, 2100, 130);
  }
}

}  // namespace
}  // namespace codistill
