#include "codistill/compute/backends/onednn.hpp"

#include <vector>

#include "codistill/compute/detail/loops.hpp"
#include "codistill/compute/gemm.hpp"
#include "codistill/compute/math_mode.hpp"

namespace codistill {

namespace {

dnnl::memory matrix_at(ConstTypedPointer values, Index rows, Index columns, bool transposed) {
  using Tag = dnnl::memory::format_tag;
  return onednn::view({{rows, columns}, onednn::type_of(values.dtype()), transposed ? Tag::ba : Tag::ab},
                      values);
}

// oneDNN has a cache of primitives, so making one for a shape that it has seen is cheap.
bool gemm_in_bfloat16(const detail::BFloat16Gemm& p) {
  const dnnl::engine& engine = onednn::engine();
  const dnnl::memory a = matrix_at(p.a.data, p.m, p.k, p.a.transposed);
  const dnnl::memory b = matrix_at(p.b.data, p.k, p.n, p.b.transposed);
  const dnnl::memory result = matrix_at(p.result, p.m, p.n, false);
  dnnl::post_ops afterwards;
  if (p.accumulate) afterwards.append_sum(1.0F);
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(afterwards);
#if DNNL_VERSION_MAJOR >= 3
  const dnnl::matmul::primitive_desc plan(engine, a.get_desc(), b.get_desc(), result.get_desc(), attributes);
#else
  const dnnl::matmul::primitive_desc plan({a.get_desc(), b.get_desc(), result.get_desc()}, attributes,
                                          engine);
#endif
  dnnl::matmul(plan).execute(onednn::stream(),
                             {{DNNL_ARG_SRC, a}, {DNNL_ARG_WEIGHTS, b}, {DNNL_ARG_DST, result}});
  onednn::stream().wait();
  return true;
}

/// With AVX2, oneDNN is about 10% slower for a transposed left operand. If that fits the cache, it is cheaper
/// to transpose it first.
bool gains_from_transposing_a(const detail::FloatGemm& p) {
  static const bool has_avx2_only = dnnl_get_effective_cpu_isa() == dnnl_cpu_isa_avx2;
  return has_avx2_only && p.a.transposed && p.n >= 512 && p.m * p.k <= 1 << 16;
}

detail::FloatGemm with_a_transposed(detail::FloatGemm p) {
  constexpr Index kStrip = 8;
  thread_local std::vector<float> scratch;
  scratch.resize(std::max<std::size_t>(scratch.size(), p.m * p.k));
  detail::launch("transpose", divide_up(p.m, kStrip), [p, transposed = scratch.data()](Index strip) {
    const Range rows = Range{0, p.m}.block(strip, kStrip);
    const auto turn = [&](Index count) {
      for (Index k = 0; k < p.k; ++k) {
        for (Index i = rows.first; i < rows.first + count; ++i) {
          transposed[i * p.k + k] = p.a.data[k * p.m + i];
        }
      }
    };
    rows.count == kStrip ? turn(kStrip) : turn(rows.count);  // A constant count is unrolled.
  });
  p.a = {scratch.data(), false};
  return p;
}

}  // namespace

// It follows ONEDNN_MAX_CPU_ISA, which so turns off our own kernels for bfloat16 too.
BFloat16Support bfloat16_support() {
  const auto has = [](dnnl_cpu_isa_t wanted) { return (dnnl_get_effective_cpu_isa() & wanted) == wanted; };
  static const BFloat16Support support = has(dnnl_cpu_isa_avx512_core_amx)    ? BFloat16Support::matrix_unit
                                         : has(dnnl_cpu_isa_avx512_core_bf16) ? BFloat16Support::dot_product
                                                                              : BFloat16Support::none;
  return support;
}

bool detail::try_vendor_gemm(const BFloat16Gemm& p) {
  return bfloat16_support() != BFloat16Support::none &&
         onednn::attempt("a matrix multiplication", [&] { return gemm_in_bfloat16(p); });
}

void detail::vendor_gemm(const FloatGemm& p) {
  if (gains_from_transposing_a(p)) return vendor_gemm(with_a_transposed(p));
  const dnnl_status_t status =
      dnnl_sgemm(p.a.transposed ? 'T' : 'N', p.b.transposed ? 'T' : 'N', p.m, p.n, p.k, 1, p.a.data, p.lda(),
                 p.b.data, p.ldb(), p.accumulate ? 1 : 0, p.result, p.n);
  if (status == dnnl_out_of_memory) throw std::bad_alloc();
  if (status != dnnl_success) {
    throw Error(ExitCode::failed, "dnnl_sgemm failed with status {} on a {} x {} x {} matrix multiplication.",
                static_cast<int>(status), p.m, p.n, p.k);
  }
}

std::string matrix_library() {
  const dnnl_version_t* version = dnnl_version();
  return fmt::format("oneDNN {}.{}.{}", version->major, version->minor, version->patch);
}

}  // namespace codistill
