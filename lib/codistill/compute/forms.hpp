#pragma once

#include <string>

#include "codistill/core/dtype.hpp"

// The ways in which a GPU computes a heavy operator. Those that rest on NVIDIA's libraries differ with the
// GPU and the library's version, so none is trusted before it has matched the plain form here.
namespace codistill {

enum class Form {
  plain,  ///< Our own slow kernels, which sum in order.
  gemm,
  batched_gemm,
  vendor_convolution,
  unfolded_convolution,
  fused_attention,
  fused_packed_attention,  ///< Causal, with grouped heads or documents.
  fused_unmasked_attention,
  attention_in_blocks
};

/// As the banner and --profile show it.
const char* name_of(Form form);

/// Compares the form with the plain one on a small case, once for each dtype and math mode. It throws an
/// error that names the form if they differ. On a CPU it does nothing.
void verify_form(Form form, DType dtype);

/// Comes before each use of a form: verifies it, and notes it in the profile.
void use_form(Form form, DType dtype);

/// Verifies each form that this GPU and this build have, in every precision.
void verify_all_forms();

}  // namespace codistill
