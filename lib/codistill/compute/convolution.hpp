#pragma once

#include "codistill/compute/forms.hpp"
#include "codistill/compute/gemm.hpp"
#include "codistill/compute/window.hpp"

namespace codistill {

/// One of the three passes of a convolution without a bias. x and y are [batch, depth, height, width,
/// channels]. The weight has PyTorch's shape: [out_channels, in_channels / groups, taps].
struct Convolution {
  enum Pass { forward, backward_data, backward_weight };

  Window window;
  Index in_channels, out_channels, groups;
  Index batch = 0;
  DType dtype = DType::float32;  ///< Of all its tensors but the weight's gradient, which is float32.

  Pass pass = forward;
  /// The pass reads two of these. In a backward pass, `y` is the gradient of the output.
  ConstTypedSpan x = {}, weight = {}, y = {};
  /// y, the gradient of x, or that of the weight.
  TypedSpan result = {};
  bool accumulate = false;  ///< Only in a backward pass.
  Floats workspace = {};

  Index x_size() const { return batch * window.inputs().size() * in_channels; }
  Index y_size() const { return batch * window.outputs().size() * out_channels; }
  Index weight_size() const { return out_channels * (in_channels / groups) * window.taps(); }

  /// All that a library's plan for this pass depends on.
  Shape key() const {
    Shape numbers{pass, batch, in_channels, out_channels, groups, static_cast<Index>(dtype)};
    for (const WindowAxis& axis : {window.depth, window.height, window.width})
      numbers.insert(numbers.end(), {axis.input, axis.kernel, axis.stride, axis.padding, axis.dilation});
    return numbers;
  }
};

/// The floats that any of its passes needs, or only the forward one.
Index convolution_workspace(const Convolution& p, bool with_backward);

/// How a GPU computes this pass. It needs no tensors.
Form convolution_form(const Convolution& p);

/// By the vendor's library where it can, and else in the plain form.
void convolve(const Convolution& p);

/// The plain form, which runs on any back end: it unfolds the windows into a matrix, and calls gemm.
void plain_convolve(const Convolution& p);

/// "oneDNN 2.6.3". Empty in a build that has only the plain form.
std::string convolution_library();

namespace detail {

// What a file of backends/ provides, beside the function above. The batch is not empty.

Index vendor_convolution_workspace(const Convolution& p, bool with_backward);
/// Only a GPU's library is asked in advance.
bool has_vendor_convolution(const Convolution& p);
/// Returns false if the library has no tuned way to compute this one.
bool try_vendor_convolution(const Convolution& p);
/// Computes one of a shape for which it is faster than the vendor. Returns false for others.
bool try_direct_convolution(const Convolution& p);
/// The same in bfloat16. Only its backward pass needs a workspace.
bool try_pair_convolution(const Convolution& p);
Index pair_convolution_workspace(const Convolution& p);

}  // namespace detail

}  // namespace codistill
