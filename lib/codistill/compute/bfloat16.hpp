#pragma once

#include <cstdint>

#include "codistill/core/device_memory.hpp"

namespace codistill {

/// Rounds to the nearest bfloat16, ties to even, as PyTorch does.
void to_bfloat16(ConstFloats values, DeviceSpan<std::uint16_t> halves);
void from_bfloat16(DeviceSpan<const std::uint16_t> halves, Floats values);

}  // namespace codistill
