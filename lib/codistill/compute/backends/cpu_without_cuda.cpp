#include "codistill/compute/attention.hpp"
#include "codistill/compute/convolution.hpp"
#include "codistill/compute/strided_gemm.hpp"

// What only a GPU has.
namespace codistill::detail {

bool try_vendor_gemm(const StridedGemm& /*p*/, ConstFloats /*bias*/) { return false; }
bool has_vendor_convolution(const Convolution& /*p*/) { return false; }
bool has_fused_attention(const Attention& /*p*/, bool /*with_backward*/) { return false; }
Index fused_attention_workspace(const Attention& /*p*/, bool /*with_backward*/) { return 0; }

}  // namespace codistill::detail
