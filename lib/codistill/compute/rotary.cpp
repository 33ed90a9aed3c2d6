#include "codistill/compute/rotary.hpp"

#include <cmath>

#include "codistill/compute/detail/loops.hpp"

namespace codistill {
namespace {

template <class From, class To>
struct RotationKernel {
  /// A row is one head of one token, and a column one pair.
  KOKKOS_FORCEINLINE_FUNCTION void operator()(const detail::Run& run) const {
    const Index token = run.row / heads, column = (run.row - token * heads) * 2 * pairs + run.column;
    const float* cosines = angles + token * 2 * pairs + run.column;
    const From* x = from + token * from_stride + column;
    To* y = to + token * to_stride + column;
    if (accumulate) {
      detail::zip(
          run.count,
          [&](Index, To& first, To& second, float a, float b, float cosine, float sine) {
            first = first + (a * cosine - sign * b * sine);
            second = second + (b * cosine + sign * a * sine);
          },
          y, y + pairs, x, x + pairs, cosines, cosines + pairs);
    } else {
      detail::zip(
          run.count,
          [&](Index, To& first, To& second, float a, float b, float cosine, float sine) {
            first = a * cosine - sign * b * sine;
            second = b * cosine + sign * a * sine;
          },
          detail::written(y), detail::written(y + pairs), x, x + pairs, cosines, cosines + pairs);
    }
  }

  const float* angles;
  const From* from;
  To* to;
  Index from_stride, to_stride, heads, pairs;
  float sign;
  bool accumulate;
};

}  // namespace

void compute_rotary_angles(const Documents& documents, Index length, ConstFloats frequencies, Floats angles) {
  const Index pairs = frequencies.size();
  const float* frequency = frequencies.data();
  float* to = angles.data();
  detail::for_each(
      "rotary angles", angles.size() / (2 * pairs), pairs, KOKKOS_LAMBDA(Index token, Index i) {
        // In float32, as the models were trained.
        const float angle = static_cast<float>(documents.position_of(token, length)) * frequency[i];
        to[token * 2 * pairs + i] = std::cos(angle);
        to[token * 2 * pairs + pairs + i] = std::sin(angle);
      });
}

void rotate_heads(ConstFloats angles, Index heads, Index head_size, StridedRows<ConstTypedPointer> from,
                  StridedRows<TypedPointer> to, bool is_inverse, bool accumulate) {
  from.data.visit([&]<class From>(const From* source) {
    to.data.visit([&]<class To>(To* target) {
      detail::for_each_run(
          "rotate heads", angles.size() / head_size * heads, head_size / 2,
          RotationKernel<From, To>{angles.data(), source, target, from.stride, to.stride, heads,
                                   head_size / 2, is_inverse ? -1.0F : 1.0F, accumulate});
    });
  });
}

}  // namespace codistill
