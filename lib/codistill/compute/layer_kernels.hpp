#pragma once

#include <cstdint>

#include "codistill/core/device_memory.hpp"

namespace codistill {

/// `gelu` is the exact form, and `gelu_tanh` the approximation of PyTorch's approximate="tanh".
enum class Activation { relu, gelu, tanh, none, gelu_tanh };

/// Addresses the dropout masks of some rows: `first_row` is their index in the team's batch.
struct DropoutKey {
  std::uint64_t seed = 0;
  Index step = 0;
  Index first_row = 0;
};

/// Uniform in ±bound, a function of the seed, the stream's number and the element's index.
void fill_uniform(Floats values, float bound, std::uint64_t seed, int stream);
/// The same from a normal distribution with mean 0.
void fill_normal(Floats values, float std_dev, std::uint64_t seed, int stream);
void fill(Floats values, float value);

/// values[r, c] = activation(values[r, c] + bias[c]). Unless `derivatives` is empty, it gets the derivatives.
void add_bias_and_activate(Activation activation, ConstFloats bias, Floats values, Floats derivatives);

/// The same without a bias, from one buffer into another.
void activate(Activation activation, ConstFloats inputs, Floats outputs, Floats derivatives);

/// The same for a + b.
void add_and_activate(Activation activation, ConstFloats a, ConstFloats b, Floats outputs,
                      Floats derivatives);

/// Zeroes each value and its derivative with the given probability, and scales up the others.
void dropout(float probability, DropoutKey key, int stream, Index width, Floats values, Floats derivatives);

void add_elements(Floats values, ConstFloats others);
/// values += factor * others.
void add_scaled(Floats values, float factor, ConstFloats others);
void multiply_elements(Floats values, ConstFloats factors);

/// From [matrices, rows, columns] to [matrices, columns, rows].
void transpose(ConstFloats from, Index rows, Index columns, Floats to, bool accumulate = false);

/// ReLU's derivative, from its results: zeroes the gradients of the units that were off.
void relu_backward(Floats gradients, ConstFloats activations);

/// sums[c] = (or +=) the sum of matrix[r, c] over the rows; grain by grain unless `grain_rows` is 0.
void sum_columns(ConstFloats matrix, Floats sums, bool accumulate, Index grain_rows);

}  // namespace codistill
