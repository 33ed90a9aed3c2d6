#include "codistill/compute/gemm.hpp"

namespace codistill {

void gemm(const Gemm& p) {
  if (p.m == 0 || p.n == 0) return;
  if (p.k == 0) return p.accumulate ? void() : zero(TypedSpan(p.result, p.m * p.n));
  detail::device_gemm(p);
}

}  // namespace codistill
