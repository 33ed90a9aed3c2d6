#include "codistill/compute/forms.hpp"

#include <array>
#include <set>
#include <tuple>

#include "codistill/compute/form_trials.hpp"
#include "codistill/compute/math_mode.hpp"
#include "codistill/compute/scratch.hpp"
#include "codistill/core/device.hpp"
#include "codistill/core/device_memory.hpp"
#include "codistill/core/error.hpp"
#include "codistill/core/profile.hpp"
#include "codistill/core/system.hpp"

namespace codistill {

const char* name_of(Form form) {
  return std::array{"plain kernels", "cuBLASLt",           "batched cuBLASLt",     "cuDNN",    "unfolded",
                    "fused cuDNN",   "fused packed cuDNN", "fused unmasked cuDNN", "in blocks"}
      .at(static_cast<std::size_t>(form));
}

void verify_form(Form form, DType dtype) {
  if (detail::device_is_host()) return;
  // The trial uses the form too, so it counts as verified from the start.
  thread_local std::set<std::tuple<Form, DType, bool>> verified;
  const bool is_tf32 = dtype == DType::float32 && math_mode().allows_tf32;
  const auto [entry, is_new] = verified.emplace(form, dtype, is_tf32);
  if (!is_new) return;
  try {
    detail::scratch_bytes(0);  // From here on, the GPU's free memory allows for it.
    const std::string mismatch = detail::try_out(form, dtype);
    if (mismatch.empty()) return;
    throw Error(ExitCode::failed,
                "GPU {} of node {} gives a wrong result in {}: {}. Try another version of that library, and "
                "another GPU.",
                Device::gpu()->number, host_name(),
                dtype == DType::bfloat16 ? "bf16"
                : is_tf32                ? "tf32"
                                         : "fp32",
                mismatch);
  } catch (...) {
    verified.erase(entry);
    throw;
  }
}

void use_form(Form form, DType dtype) {
  if (detail::device_is_host()) return;
  verify_form(form, dtype);
  note_form(name_of(form));
}

void verify_all_forms() {
  for (const Precision precision : {Precision::fp32, Precision::tf32, Precision::bf16}) {
    if (precision != Precision::fp32 && bfloat16_support() == BFloat16Support::none) return;
    const ScopedMathMode mode({.allows_tf32 = precision == Precision::tf32});
    for (const Form form :
         {Form::gemm, Form::batched_gemm, Form::vendor_convolution, Form::fused_attention,
          Form::fused_packed_attention, Form::fused_unmasked_attention, Form::attention_in_blocks})
      verify_form(form, precision == Precision::bf16 ? DType::bfloat16 : DType::float32);
  }
}

}  // namespace codistill
