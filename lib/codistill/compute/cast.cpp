#include "codistill/compute/cast.hpp"

#include "codistill/compute/detail/loops.hpp"

namespace codistill {
namespace {

template <class From, class To>
void cast_values(const From* from, To* to, Index count, bool accumulate) {
  if (accumulate) {
    detail::for_each(
        "add elements", count, KOKKOS_LAMBDA(Index i) { to[i] = to[i] + from[i]; });
  } else {
    detail::for_each(
        "cast", count, KOKKOS_LAMBDA(Index i) { to[i] = static_cast<float>(from[i]); });
  }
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

}  // namespace codistill
