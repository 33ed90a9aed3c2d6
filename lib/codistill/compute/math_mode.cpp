#include "codistill/compute/math_mode.hpp"

#include <utility>

#include "codistill/core/device.hpp"
#include "codistill/core/error.hpp"

namespace codistill {
namespace {

MathMode current_mode;

}  // namespace

const MathMode& math_mode() { return current_mode; }

ScopedMathMode::ScopedMathMode(MathMode mode) : before_(std::exchange(current_mode, mode)) {}
ScopedMathMode::~ScopedMathMode() { current_mode = before_; }

void require_precision(Precision precision) {
  if (precision == Precision::tf32 && !Device::gpu())
    throw bad_input("--precision tf32 needs a GPU, but this codistill is built for CPUs. Use fp32.");
  if (precision != Precision::fp32 && Device::gpu() && bfloat16_support() == BFloat16Support::none) {
    throw bad_input("--precision {} needs compute capability 8.0, which this {} lacks. Use fp32.",
                    precision == Precision::tf32 ? "tf32" : "bf16", Device::gpu()->name);
  }
}

std::optional<std::string> slow_precision_warning(Precision precision) {
  if (precision != Precision::bf16 || bfloat16_support() != BFloat16Support::none) return std::nullopt;
  return "--precision bf16 is emulated here, and is slower than fp32. For speed it needs a GPU, or oneDNN on "
         "a CPU with AVX512-BF16 or AMX.";
}

}  // namespace codistill
