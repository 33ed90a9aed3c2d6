#include <dnnl.h>

#include <new>

#include "codistill/compute/matmul.hpp"
#include "codistill/core/error.hpp"

namespace codistill {

void detail::vendor_multiply(const Product& p) {
  const dnnl_status_t status =
      dnnl_sgemm(p.a.transposed ? 'T' : 'N', p.b.transposed ? 'T' : 'N', p.rows, p.columns, p.depth, 1,
                 p.a.data, p.a_stride(), p.b.data, p.b_stride(), p.accumulate ? 1 : 0, p.result, p.columns);
  if (status == dnnl_out_of_memory) throw std::bad_alloc();
  if (status != dnnl_success) {
    throw Error(ExitCode::failed, "dnnl_sgemm failed with status {} on a {} x {} x {} product.",
                static_cast<int>(status), p.rows, p.columns, p.depth);
  }
}

std::string matrix_library() {
  const dnnl_version_t* version = dnnl_version();
  return fmt::format("oneDNN {}.{}.{}", version->major, version->minor, version->patch);
}

}  // namespace codistill
