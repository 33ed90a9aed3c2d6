#pragma once

#include <optional>
#include <string>

namespace codistill {

/// The values of --precision.
enum class Precision { fp32, tf32, bf16 };

/// How the process multiplies float32 matrices. Like PyTorch's torch.backends flags it holds for all calls,
/// so that no operator has to pass it on.
struct MathMode {
  bool allows_tf32 = false;
  /// Sums in order, so that an element's bits depend neither on the other rows nor on the threads.
  bool is_reproducible = false;
};

const MathMode& math_mode();

/// Sets the mode until it is destroyed.
class ScopedMathMode {
 public:
  explicit ScopedMathMode(MathMode mode);
  ~ScopedMathMode();
  ScopedMathMode(const ScopedMathMode&) = delete;
  ScopedMathMode& operator=(const ScopedMathMode&) = delete;

 private:
  MathMode before_;
};

enum class BFloat16Support {
  none,         ///< Operands are converted to float32 for each product.
  dot_product,  ///< AVX512-BF16.
  matrix_unit   ///< AMX, or a GPU's tensor cores.
};
/// Each matrix library's file in backends/ provides it.
BFloat16Support bfloat16_support();

/// Throws, with the reason, unless this device can compute in the precision.
void require_precision(Precision precision);

/// What a user should know if the precision is slower here than fp32.
std::optional<std::string> slow_precision_warning(Precision precision);

}  // namespace codistill
