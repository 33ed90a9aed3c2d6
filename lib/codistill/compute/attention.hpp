#pragma once

#include "codistill/compute/layer_kernels.hpp"

namespace codistill {

/// Causal multi-head attention: softmax(q kᵀ / √head_size) v, where a position sees itself and those before
/// it. The weights [length, length] are never stored. Blocks of queries are computed in turn, in both passes.
struct Attention {
  Index batch, length, heads, head_size;
  float dropout = 0;  ///< The probability of dropping a weight.
  DropoutKey key = {};
  int dropout_stream = 0;
  DType dtype = DType::float32;  ///< Of qkv, y and their gradients.

  ConstTypedSpan qkv = {};  ///< [batch, length, 3, heads, head_size]
  TypedSpan y = {};         ///< [batch, length, heads, head_size]. The forward pass writes it.
  /// [batch, heads, length]: the logarithm of each softmax's denominator. Only a backward pass needs it.
  Floats log_sums = {};
  ConstTypedSpan grad_y = {};
  TypedSpan grad_qkv = {};  ///< With it, the pass is the backward one.
  bool accumulate = false;
  Floats workspace = {};

  constexpr Index width() const { return heads * head_size; }
  /// Where part 0 (q), 1 (k) or 2 (v) of a head begins in qkv. `head` counts through the batch.
  constexpr Index in_qkv(Index head, Index position, int part) const {
    return ((head / heads * length + position) * 3 + part) * width() + head % heads * head_size;
  }
  constexpr Index in_y(Index head, Index position) const {
    return (head / heads * length + position) * width() + head % heads * head_size;
  }
};

/// In floats.
Index attention_workspace(const Attention& p, bool with_backward);
Index plain_attention_workspace(const Attention& p, bool with_backward);

/// A sample's bits depend neither on the other samples nor on the threads.
void attend(const Attention& p);

/// The plain Kokkos form, which runs on any back end.
void plain_attend(const Attention& p);

namespace detail {

/// What a file of backends/ provides. Returns false if the back end has no faster form than the plain one.
bool try_tuned_attention(const Attention& p);
/// The part of that which needs AVX512-BF16.
bool try_pair_attention(const Attention& p);

}  // namespace detail

}  // namespace codistill
