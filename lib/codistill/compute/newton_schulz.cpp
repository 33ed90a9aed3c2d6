#include "codistill/compute/newton_schulz.hpp"

#include <cmath>

#include "codistill/compute/detail/loops.hpp"
#include "codistill/compute/gemm.hpp"

// A step is X ← (a I + b G + c G²) X with G = X Xᵀ, or the mirror image of that for a tall matrix. X must
// first be divided by its norm, which is the root of G's trace, so that is folded into the first step.
namespace codistill {
namespace {

KOKKOS_FORCEINLINE_FUNCTION float inverse_norm(const double* squared_norm) {
  constexpr float kLeastNorm = 1e-7F;
  const float norm = std::sqrt(static_cast<float>(*squared_norm));
  return 1 / (norm < kLeastNorm ? kLeastNorm : norm);
}

template <class T>
void normalize_gram(const float* product, Index side, double* squared_norm, T* gram) {
  detail::sum_into(
      "trace", side, squared_norm, KOKKOS_LAMBDA(Index i) { return product[i * side + i]; });
  detail::for_each(
      "normalise a Gram matrix", side * side, KOKKOS_LAMBDA(Index i) {
        const float factor = inverse_norm(squared_norm);
        gram[i] = product[i] * factor * factor;
      });
}

/// `squared_norm` is null after the first step.
template <class T>
void replace_by_polynomial(T* gram, const float* square, Index side, const double* squared_norm) {
  constexpr float a = 3.4445F, b = -4.7750F, c = 2.0315F;
  detail::for_each_run(
      "Newton-Schulz polynomial", side, side, KOKKOS_LAMBDA(const detail::Run& run) {
        const float factor = squared_norm != nullptr ? inverse_norm(squared_norm) : 1;
        const Index diagonal = run.row - run.column;
        run.for_each(
            [&](Index i, T& value, float squared) {
              value = factor * ((i == diagonal ? a : 0) + b * value + c * squared);
            },
            gram, square);
      });
}

}  // namespace

NewtonSchulz::NewtonSchulz(Index size, Index side, DType dtype)
    : matrices_{TypedBuffer("Muon's matrix", size, dtype), TypedBuffer("Muon's matrix", size, dtype)},
      gram_("Muon's Gram matrix", side * side, dtype),
      product_("Muon's product", side * side) {}

void NewtonSchulz::run(Index rows, Index columns) const {
  const bool is_tall = rows > columns;
  const Index side = std::min(rows, columns), length = std::max(rows, columns);
  const TypedPointer gram = gram_.data(), product = product_.data();
  for (int step = 0; step < kSteps; ++step) {
    const TypedPointer x = matrices_.at(step % 2).data(), next = matrices_.at(1 - step % 2).data();
    gemm({side, side, length, {x, is_tall}, {x, !is_tall}, step == 0 ? product : gram});
    if (step == 0)
      gram.visit([&](auto* typed) { normalize_gram(product_.data(), side, squared_norm_.data(), typed); });
    gemm({side, side, side, {gram}, {gram}, product});
    gram.visit([&](auto* typed) {
      replace_by_polynomial(typed, product_.data(), side, step == 0 ? squared_norm_.data() : nullptr);
    });
    gemm({rows, columns, side, {is_tall ? x : gram}, {is_tall ? gram : x}, next});
  }
}

}  // namespace codistill
