#include "codistill/compute/strided_gemm.hpp"

#include "codistill/compute/detail/loops.hpp"
#include "codistill/compute/math_mode.hpp"

namespace codistill {
namespace {

template <class T>
struct Elements {
  template <class Pointer>
  Elements(T* typed, const StridedMatrices<Pointer>& of)
      : data(typed),
        to_next_matrix(of.matrix_stride),
        to_next_row(of.transposed ? 1 : of.row_stride),
        to_next_column(of.transposed ? of.row_stride : 1) {}

  KOKKOS_FORCEINLINE_FUNCTION T& operator()(Index matrix, Index row, Index column) const {
    return data[matrix * to_next_matrix + row * to_next_row + column * to_next_column];
  }

  T* data;
  Index to_next_matrix, to_next_row, to_next_column;
};

/// One thread for each element of the results.
template <class T, class Result>
void plain_gemm(const StridedGemm& p, const T* a_values, Result* results) {
  const Elements a(a_values, p.a), b(p.b.data.as<T>(), p.b);
  const Elements result(results, p.result);
  const Index m = p.m, depth = p.k;
  const bool accumulate = p.accumulate;
  detail::for_each(
      "reference gemm", p.count * m, p.n, KOKKOS_LAMBDA(Index row, Index j) {
        const Index matrix = row / m, i = row % m;
        double sum = 0;
        for (Index k = 0; k < depth; ++k) sum += static_cast<double>(a(matrix, i, k)) * b(matrix, k, j);
        Result& element = result(matrix, i, j);
        element = static_cast<float>(sum) + (accumulate ? static_cast<float>(element) : 0);
      });
}

Gemm dense_problem(const StridedGemm& p, Index i) {
  return {p.m,
          p.n,
          p.k,
          {p.a.data + i * p.a.matrix_stride, p.a.transposed},
          {p.b.data + i * p.b.matrix_stride, p.b.transposed},
          p.result.data + i * p.result.matrix_stride,
          p.accumulate};
}

bool has_dense_matrices(const StridedGemm& p) {
  const Gemm dense = dense_problem(p, 0);
  return p.a.row_stride == dense.lda() && p.b.row_stride == dense.ldb() && p.result.row_stride == p.n;
}

}  // namespace

StridedGemm with_strides(const Gemm& p, Index count) {
  return {p.m,
          p.n,
          p.k,
          {p.a.data, p.lda(), p.m * p.k, p.a.transposed},
          {p.b.data, p.ldb(), p.k * p.n, p.b.transposed},
          {p.result, p.n, p.m * p.n},
          p.accumulate,
          count};
}

void strided_gemm(const StridedGemm& p) {
  if (detail::kDeviceIsHost && has_dense_matrices(p)) {
    for (Index i = 0; i < p.count; ++i) gemm(dense_problem(p, i));
  } else if (p.count * p.m * p.n > 0 && !try_gemm_with_bias(p, {})) {
    if (p.k > 0) use_form(Form::plain, p.a.data.dtype());
    reference_gemm(p);
  }
}

void reference_gemm(const StridedGemm& p) {
  p.a.data.visit([&](auto* a) { p.result.data.visit([&](auto* result) { plain_gemm(p, a, result); }); });
}

// cuBLAS chooses its order of summation by the shape and by the operands' alignment.
Form gemm_form(bool is_batched) {
  return math_mode().is_reproducible ? Form::plain : is_batched ? Form::batched_gemm : Form::gemm;
}

Index padded_width(Index width) {
  constexpr Index kLeastWidth = 1024, kAligned = 8, kCacheLine = 64;
  const bool is_padded = !detail::kDeviceIsHost && width > kLeastWidth && width % kAligned != 0;
  return is_padded ? divide_up(width, kCacheLine) * kCacheLine : width;
}

bool try_gemm_with_bias(const StridedGemm& p, ConstFloats bias) {
  const Form form = gemm_form(p.count > 1);
  if (form == Form::plain || p.m == 0 || p.n == 0 || p.k == 0) return false;
  use_form(form, p.a.data.dtype());
  return detail::try_vendor_gemm(p, bias);
}

}  // namespace codistill
