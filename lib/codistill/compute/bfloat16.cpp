#include "codistill/compute/bfloat16.hpp"

#include "codistill/compute/detail/loops.hpp"
#include "codistill/compute/detail/math.hpp"

namespace codistill {

void to_bfloat16(ConstFloats values, DeviceSpan<std::uint16_t> halves) {
  const float* value = values.data();
  std::uint16_t* half = halves.data();
  detail::for_each(
      "to bfloat16", values.size(), KOKKOS_LAMBDA(Index i) {
        const std::uint32_t bits = detail::to_bits(value[i]);
        const bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
        half[i] = static_cast<std::uint16_t>(is_nan ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
      });
}

void from_bfloat16(DeviceSpan<const std::uint16_t> halves, Floats values) {
  const std::uint16_t* half = halves.data();
  float* value = values.data();
  detail::for_each(
      "from bfloat16", halves.size(),
      KOKKOS_LAMBDA(Index i) { value[i] = detail::from_bits(static_cast<std::uint32_t>(half[i]) << 16); });
}

}  // namespace codistill
