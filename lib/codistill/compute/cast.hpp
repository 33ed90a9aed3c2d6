#pragma once

#include "codistill/core/tensor.hpp"

namespace codistill {

/// to = (or +=) from, between float32 and bfloat16 in any combination. Without `accumulate` it also copies
/// int32, and turns float32 into int32, where what is no index becomes -1.
void cast(ConstTypedSpan from, TypedSpan to, bool accumulate = false);

/// to = factor · from
void cast_scaled(ConstFloats from, float factor, TypedSpan to);

/// A matrix whose rows begin `stride` values apart.
template <class Pointer>
struct StridedRows {
  Pointer data;
  Index stride;
};

/// cast() between such matrices [rows, width].
void copy_rows(Index rows, Index width, StridedRows<ConstTypedPointer> from, StridedRows<TypedPointer> to,
               bool accumulate = false);

}  // namespace codistill
