#include "codistill/compute/cast.hpp"

#include "codistill/compute/detail/loops.hpp"

namespace codistill {
namespace {

using detail::Run;

template <class From, class To>
KOKKOS_FORCEINLINE_FUNCTION void cast_run(Index count, const From* from, To* to, bool accumulate) {
  if (accumulate) {
    detail::zip(
        count, [](Index, float value, To& sum) { sum = sum + value; }, from, to);
  } else {
    detail::zip(
        count, [](Index, float value, To& result) { result = value; }, from, detail::written(to));
  }
}

template <class From, class To>
void cast_values(const From* from, To* to, Index count, bool accumulate) {
  detail::for_each_run(
      accumulate ? "add elements" : "cast", count,
      KOKKOS_LAMBDA(const Run& run) { cast_run(run.count, from + run.first, to + run.first, accumulate); });
}

template <class From, class To>
void cast_rows(Index rows, Index width, const From* from, Index from_stride, To* to, Index to_stride,
               bool accumulate) {
  detail::for_each_run(
      "copy rows", rows, width, KOKKOS_LAMBDA(const Run& run) {
        cast_run(run.count, from + run.row * from_stride + run.column, to + run.row * to_stride + run.column,
                 accumulate);
      });
}

template <class To>
void scale_values(const float* from, float factor, DeviceSpan<To> to) {
  To* results = to.data();
  detail::for_each_run(
      "cast scaled", to.size(), KOKKOS_LAMBDA(const Run& run) {
        run.for_each([&](Index, To& result, float value) { result = factor * value; },
                     detail::written(results), from);
      });
}

void cast_to_indices(const float* from, std::int32_t* to, Index count) {
  detail::for_each(
      "cast to indices", count, KOKKOS_LAMBDA(Index i) {
        to[i] = static_cast<std::int32_t>(from[i] >= 0 && from[i] < 0x1p31F ? from[i] : -1);
      });
}

}  // namespace

void cast(ConstTypedSpan from, TypedSpan to, bool accumulate) {
  if (from.dtype() == to.dtype() && !accumulate) return copy(from.bytes(), to.bytes());
  if (to.dtype() == DType::int32)
    return cast_to_indices(from.floats().data(), to.as<std::int32_t>().data(), from.size());
  from.data().visit([&](auto* source) {
    to.data().visit([&](auto* target) { cast_values(source, target, from.size(), accumulate); });
  });
}

void cast_scaled(ConstFloats from, float factor, TypedSpan to) {
  to.visit([&](auto typed) { scale_values(from.data(), factor, typed); });
}

void copy_rows(Index rows, Index width, StridedRows<ConstTypedPointer> from, StridedRows<TypedPointer> to,
               bool accumulate) {
  from.data.visit([&](auto* source) {
    to.data.visit(
        [&](auto* target) { cast_rows(rows, width, source, from.stride, target, to.stride, accumulate); });
  });
}

}  // namespace codistill
