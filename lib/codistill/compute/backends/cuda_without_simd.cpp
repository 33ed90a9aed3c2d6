#include "codistill/compute/batch.hpp"
#include "codistill/compute/convolution.hpp"

// The kernels that only a CPU has.
namespace codistill::detail {

bool try_vendor_gemm(const BFloat16Gemm& /*p*/) { return false; }
bool try_pair_convolution(const Convolution& /*p*/) { return false; }
Index pair_convolution_workspace(const Convolution& /*p*/) { return 0; }

bool try_direct_convolution(const Convolution& /*p*/) { return false; }

bool try_gather_bytes(const std::uint8_t* /*table*/, DeviceSpan<const Index> /*rows*/,
                      ConstFloats /*offsets*/, ConstFloats /*scales*/, float* /*out*/) {
  return false;
}

}  // namespace codistill::detail
