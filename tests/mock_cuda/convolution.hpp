#pragma once

#include <array>

namespace mock {

/// One pass of a convolution over tensors that have their channels last.
struct Convolution {
  /// The two leading axes, and then three spatial ones, of which an image lacks the first.
  using Axes = std::array<long, 5>;

  bool has_fitting_shapes() const;
  void compute() const;

  std::array<Axes, 3> shapes;  ///< Of x, the weight and y.
  std::array<void*, 3> tensors;
  int result;  ///< Which of them is written.
  Axes padding, stride, dilation;
  bool is_bfloat16, is_tf32;
  float factor = 1;
};

}  // namespace mock
