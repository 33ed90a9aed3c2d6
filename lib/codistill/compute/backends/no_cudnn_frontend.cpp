#include "codistill/compute/attention.hpp"

// Without cudnn-frontend, a GPU computes all attention in blocks.
namespace codistill::detail {

bool has_fused_attention(const Attention& /*p*/, bool /*with_backward*/) { return false; }
Index fused_attention_workspace(const Attention& /*p*/, bool /*with_backward*/) { return 0; }
bool try_tuned_attention(const Attention& /*p*/) { return false; }

}  // namespace codistill::detail
