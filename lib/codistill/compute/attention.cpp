#include "codistill/compute/attention.hpp"

#include "codistill/compute/detail/loops.hpp"
#include "codistill/compute/math_mode.hpp"

namespace codistill {
namespace {

void fill_document_offsets(const Attention& p, Index* in_qkv, Index* in_y, std::int32_t* lengths) {
  detail::for_each(
      "document offsets", p.batch + 1, KOKKOS_LAMBDA(Index i) {
        in_qkv[i] = p.starts[i] * p.qkv_width();
        in_y[i] = p.starts[i] * p.width();
        lengths[i] = i < p.batch ? p.starts[i + 1] - p.starts[i] : 0;
      });
}

}  // namespace

Attention Attention::of_samples(Range samples) const {
  Attention part = *this;
  part.batch = samples.count;
  part.key.first_row += samples.first;
  const auto cut = [&](auto& tensor, Index of_sample) {
    if (!tensor.empty()) tensor = tensor.subspan({samples.first * of_sample, samples.count * of_sample});
  };
  if (starts != nullptr) {
    part.starts += samples.first;
    return part;
  }
  cut(part.log_sums, heads * length);
  cut(part.qkv, length * qkv_width());
  cut(part.grad_qkv, length * qkv_width());
  cut(part.y, length * width());
  cut(part.grad_y, length * width());
  return part;
}

Index attention_workspace(const Attention& p, bool with_backward) {
  if (detail::kDeviceIsHost) return p.is_usual() ? 0 : plain_attention_workspace(p, with_backward);
  if (math_mode().is_reproducible) return plain_attention_workspace(p, with_backward);
  return std::max(detail::attention_in_blocks_workspace(p, with_backward),
                  detail::fused_attention_workspace(p, with_backward));
}

Form attention_form(const Attention& p, bool with_backward) {
  if (math_mode().is_reproducible) return Form::plain;
  return detail::has_fused_attention(p, with_backward) ? detail::fused_form(p) : Form::attention_in_blocks;
}

Form detail::fused_form(const Attention& p) {
  if (!p.is_causal) return Form::fused_unmasked_attention;
  return p.is_packed() ? Form::fused_packed_attention : Form::fused_attention;
}

void attend(const Attention& p) {
  if (p.batch == 0) return;
  if (detail::kDeviceIsHost) {
    if (!detail::try_tuned_attention(p)) plain_attend(p);
  } else if (math_mode().is_reproducible) {
    use_form(Form::plain, p.dtype);
    plain_attend(p);
  } else if (!detail::try_tuned_attention(p)) {
    detail::attend_in_blocks(p);
  }
}

Index detail::samples_at_once(Index batch, Index floats_of_sample) {
  constexpr Index kFloats = 160 << 20;
  return std::max<Index>(1, std::min(batch, kFloats / floats_of_sample));
}

void detail::copy_log_sums(const Attention& p, Floats padded, bool to_padded) {
  float *own = p.log_sums.data(), *other = padded.data();
  for_each(
      "copy log sums", p.batch * p.heads, p.length, KOKKOS_LAMBDA(Index head, Index query) {
        const bool exists = query < p.tokens_of(head / p.heads).count;
        if (to_padded) other[head * p.length + query] = exists ? own[p.in_log_sums(head, query)] : 0;
        if (!to_padded && exists) own[p.in_log_sums(head, query)] = other[head * p.length + query];
      });
}

detail::DocumentOffsets::DocumentOffsets(const Attention& p, Workspace& workspace) {
  const auto take = [&] { return workspace.take(2 * (p.batch + 1), DType::int32).data().address(); };
  in_qkv = static_cast<Index*>(take());
  in_y = static_cast<Index*>(take());
  lengths = static_cast<std::int32_t*>(take());
  fill_document_offsets(p, in_qkv, in_y, lengths);
}

}  // namespace codistill
