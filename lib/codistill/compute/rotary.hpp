#pragma once

#include "codistill/compute/cast.hpp"
#include "codistill/compute/documents.hpp"

// Rotary position embeddings (Su et al., "RoFormer", 2021). Value i of a head is paired with i + head_size
// / 2.
namespace codistill {

/// angles[token] = the cosines, and then the sines, of its position times each frequency.
void compute_rotary_angles(const Documents& documents, Index length, ConstFloats frequencies, Floats angles);

/// Turns so many heads of each token by its angles [tokens, head_size], or back. The dtypes may differ.
void rotate_heads(ConstFloats angles, Index heads, Index head_size, StridedRows<ConstTypedPointer> from,
                  StridedRows<TypedPointer> to, bool is_inverse, bool accumulate = false);

}  // namespace codistill
