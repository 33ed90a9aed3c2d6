#pragma once

#include <cmath>

#include "codistill/compute/forms.hpp"
#include "codistill/compute/layer_kernels.hpp"

namespace codistill {

/// Multi-head self-attention within each sample: softmax(scale · q kᵀ) v. The weights [length, length] are
/// not kept for the backward pass.
struct Attention {
  Index batch, length, heads, head_size;
  Index kv_heads = heads;  ///< Neighbouring heads of q share one of k and v, in groups of equal size.
  bool is_causal = true;   ///< A position then sees only itself and those before it.
  Index window = 0;        ///< Unless it is 0, it sees at most so many.
  float scale = usual_scale();
  float dropout = 0;  ///< The probability of dropping a weight.
  DropoutKey key = {};
  int dropout_stream = 0;
  DType dtype = DType::float32;  ///< Of qkv, y and their gradients.

  /// For documents of 1 to `length` tokens that are packed without padding: [batch + 1] in device memory,
  /// the token at which each begins, and the end of the last. Without it, each sample has `length` tokens.
  const std::int32_t* starts = nullptr;

  ConstTypedSpan qkv = {};  ///< [tokens, heads + kv_heads + kv_heads, head_size]
  TypedSpan y = {};         ///< [tokens, heads, head_size]. The forward pass writes it.
  /// [batch, heads, a sample's tokens]: the logarithm of each softmax's denominator. Only a backward pass
  /// needs it.
  Floats log_sums = {};
  ConstTypedSpan grad_y = {};
  TypedSpan grad_qkv = {};  ///< With it, the pass is the backward one.
  bool accumulate = false;
  Floats workspace = {};

  float usual_scale() const { return 1 / std::sqrt(static_cast<float>(head_size)); }
  /// A CPU has tuned kernels only for these.
  bool is_usual() const { return is_causal && scale == usual_scale(); }
  constexpr bool is_packed() const { return starts != nullptr || kv_heads != heads; }
  constexpr Index width() const { return heads * head_size; }
  constexpr Index qkv_width() const { return (heads + 2 * kv_heads) * head_size; }
  /// Where part 0 (q), 1 (k) or 2 (v) begins in a token's row of qkv.
  constexpr Index start_of(int part) const {
    return part == 0 ? 0 : (heads + (part - 1) * kv_heads) * head_size;
  }
  /// The heads that share one of this part.
  constexpr Index group_of(int part) const { return part == 0 ? 1 : heads / kv_heads; }

  // These read `starts`, so with documents only kernels may call them. `head` counts through the batch.
  constexpr Range tokens_of(Index sample) const {
    return starts == nullptr ? Range{sample * length, length}
                             : Range{starts[sample], starts[sample + 1] - starts[sample]};
  }
  constexpr Range keys_seen(Index head, Index query) const {
    return {first_key(query), (is_causal ? query + 1 : tokens_of(head / heads).count) - first_key(query)};
  }
  constexpr Index in_log_sums(Index head, Index position) const {
    const Range tokens = tokens_of(head / heads);
    return tokens.first * heads + head % heads * tokens.count + position;
  }
  constexpr Index in_qkv(Index head, Index position, int part) const {
    return (tokens_of(head / heads).first + position) * qkv_width() + start_of(part) +
           head % heads / group_of(part) * head_size;
  }
  constexpr Index in_y(Index head, Index position) const {
    return (tokens_of(head / heads).first + position) * width() + head % heads * head_size;
  }

  constexpr Index first_key(Index query) const {
    return window > 0 && query >= window ? query + 1 - window : 0;
  }
  /// The end of the keys that any of these queries sees.
  constexpr Index keys_for(Range queries) const { return is_causal ? queries.end() : length; }

  /// The same problem for some of its samples.
  Attention of_samples(Range samples) const;
};

/// In floats, for attend(). It holds for smaller batches too.
Index attention_workspace(const Attention& p, bool with_backward);
/// The same for plain_attend().
Index plain_attention_workspace(const Attention& p, bool with_backward);

/// How a GPU computes it. It needs no tensors.
Form attention_form(const Attention& p, bool with_backward);

/// On a CPU and with --reproducible, a sample's bits depend neither on the other samples nor on the threads.
void attend(const Attention& p);

/// The plain Kokkos form, which runs on any back end.
void plain_attend(const Attention& p);

namespace detail {

/// A GPU's form wherever cuDNN's does not apply: blocks of queries, in batched matrix products.
void attend_in_blocks(const Attention& p);
Index attention_in_blocks_workspace(const Attention& p, bool with_backward);

/// How many samples a GPU takes at once, if each needs so many floats of the workspace.
Index samples_at_once(Index batch, Index floats_of_sample);

/// Documents as cuDNN takes them. Each is [batch + 1].
struct DocumentOffsets {
  DocumentOffsets(const Attention& p, Workspace& workspace);
  static Index workspace_size(Index batch) {
    return 3 * Workspace::floats_for(2 * (batch + 1), DType::int32);
  }

  Index *in_qkv, *in_y;
  std::int32_t* lengths;
};

/// Between p.log_sums of documents and cuDNN's, which are [batch, heads, length].
void copy_log_sums(const Attention& p, Floats padded, bool to_padded);

Form fused_form(const Attention& p);

// What files of backends/ provide.

/// Returns false if the back end has no faster form for it.
bool try_tuned_attention(const Attention& p);
/// The part of that which needs AVX512-BF16.
bool try_pair_attention(const Attention& p);
/// Whether that is cuDNN's fused form.
bool has_fused_attention(const Attention& p, bool with_backward);
Index fused_attention_workspace(const Attention& p, bool with_backward);

}  // namespace detail

}  // namespace codistill
