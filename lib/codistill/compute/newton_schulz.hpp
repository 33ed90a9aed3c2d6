#pragma once

#include <array>

#include "codistill/core/tensor.hpp"

namespace codistill {

/// Muon's five Newton-Schulz steps, which bring the singular values of a matrix near to 1. Jordan et al.,
/// "Muon: An optimizer for hidden layers in neural networks" (2024).
class NewtonSchulz {
 public:
  /// For matrices of up to `size` values, whose shorter side is at most `side`.
  NewtonSchulz(Index size, Index side, DType dtype);

  /// Where the caller puts the matrix, and where it finds the result.
  TypedSpan input() const { return matrices_[0]; }
  TypedSpan output() const { return matrices_[kSteps % 2]; }
  /// It overwrites the input, which is [rows, columns].
  void run(Index rows, Index columns) const;

 private:
  static constexpr int kSteps = 5;

  std::array<TypedBuffer, 2> matrices_;
  TypedBuffer gram_;             ///< [side, side]
  DeviceBuffer<float> product_;  ///< [side, side]
  DeviceBuffer<double> squared_norm_{"squared norm of a matrix", 1};
};

}  // namespace codistill
