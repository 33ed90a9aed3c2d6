#pragma once

#include <cstdint>

#include "codistill/core/device_memory.hpp"

namespace codistill {

enum class Activation { relu, gelu, tanh, none };

/// Addresses the dropout masks of some rows: `first_row` is their place in the team's batch.
struct DropoutKey {
  std::uint64_t seed = 0;
  Index step = 0;
  Index first_row = 0;
};

/// Uniform in ±bound, a function of the seed, the tensor's number and the element's place.
void fill_uniform(Floats values, float bound, std::uint64_t seed, int tensor);

/// values[r, c] = activation(values[r, c] + bias[c]). Unless `slopes` is empty, it gets the derivatives.
void add_bias_and_activate(Activation activation, ConstFloats bias, Floats values, Floats slopes);

/// Zeroes each value and its slope with the given probability, and scales up the others.
void drop_out(float probability, DropoutKey key, int layer, Index width, Floats values, Floats slopes);

void add_elements(Floats values, ConstFloats others);
void multiply_elements(Floats values, ConstFloats factors);

/// ReLU's derivative, from its results: zeroes the errors of the units that were off.
void gate_by_relu(Floats errors, ConstFloats activations);

/// sums[c] = (or +=) the sum of matrix[r, c] over the rows; grain by grain unless `grain_rows` is 0.
void sum_columns(ConstFloats matrix, Floats sums, bool accumulate, Index grain_rows);

}  // namespace codistill
