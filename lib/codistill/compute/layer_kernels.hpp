#pragma once

#include <cstdint>

#include "codistill/core/tensor.hpp"

// A kernel that takes typed spans works in float32 and in bfloat16, and always computes in float32. Its
// tensors have one dtype unless it says otherwise.
namespace codistill {

/// `gelu` is the exact form, and `gelu_tanh` the approximation of PyTorch's approximate="tanh".
enum class Activation { relu, gelu, tanh, none, gelu_tanh };

/// Addresses the dropout masks of some rows: `first_row` is their index in the team's batch.
struct DropoutKey {
  std::uint64_t seed = 0;
  Index step = 0;
  Index first_row = 0;
};

/// Where a sum for each column goes, such as a bias's gradient.
struct SumTarget {
  Floats values = {};  ///< Empty if the sums are not needed.
  bool accumulate = false;
};

/// Uniform in ±bound, a function of the seed, the stream's number and the element's index.
void fill_uniform(TypedSpan values, float bound, std::uint64_t seed, int stream);
/// The same from a normal distribution with mean 0.
void fill_normal(TypedSpan values, float std_dev, std::uint64_t seed, int stream);
void fill(TypedSpan values, float value);

/// values[r, c] = activation(values[r, c] + bias[c]). Unless `derivatives` is empty, it gets the derivatives.
void add_bias_and_activate(Activation activation, ConstFloats bias, TypedSpan values, TypedSpan derivatives);

/// The same without a bias, from one buffer into another.
void activate(Activation activation, ConstTypedSpan inputs, TypedSpan outputs, TypedSpan derivatives);

/// The same for a + b, of which one may be bfloat16 though the outputs are float32.
void add_and_activate(Activation activation, ConstTypedSpan a, ConstTypedSpan b, TypedSpan outputs,
                      TypedSpan derivatives);

/// Zeroes each value and its derivative with the given probability, and scales up the others.
void dropout(float probability, DropoutKey key, int stream, Index width, TypedSpan values,
             TypedSpan derivatives);

void add_elements(TypedSpan values, ConstTypedSpan others);

/// sum_columns() of the results follows, on a GPU in the same pass.
void multiply_elements(TypedSpan values, ConstTypedSpan factors, SumTarget column_sums = {});

/// From [matrices, rows, columns] to [matrices, columns, rows], in any dtypes.
void transpose(ConstTypedSpan from, Index rows, Index columns, TypedSpan to, bool accumulate = false);

/// ReLU's derivative, from its results: zeroes the gradients of the units that were off. The sums are as
/// above.
void relu_backward(TypedSpan gradients, ConstTypedSpan activations, SumTarget column_sums = {});

/// sums[c] = (or +=) the sum of matrix[r, c] over the rows.
void sum_columns(ConstTypedSpan matrix, Floats sums, bool accumulate);

}  // namespace codistill
