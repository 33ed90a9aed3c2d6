#pragma once

#include <dnnl.hpp>
#include <new>

#include "codistill/core/dtype.hpp"
#include "codistill/core/error.hpp"

namespace codistill::onednn {

inline const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

inline dnnl::stream& stream() {
  thread_local dnnl::stream own(engine());
  return own;
}

inline dnnl::memory::data_type type_of(DType dtype) {
  return dtype == DType::bfloat16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
}

inline dnnl::memory view(const dnnl::memory::desc& layout, ConstTypedPointer values) {
  return {layout, engine(), const_cast<void*>(values.address())};
}

/// Returns what `work` does, or false if oneDNN has no code for it. Its other errors become ours.
template <class Work>
bool attempt(const char* what, const Work& work) {
  try {
    return work();
  } catch (const dnnl::error& error) {
    if (error.status == dnnl_out_of_memory) throw std::bad_alloc();
    if (error.status == dnnl_unimplemented) return false;
    throw Error(ExitCode::failed, "{} failed in oneDNN with status {}: {}.", what,
                static_cast<int>(error.status), error.what());
  }
}

}  // namespace codistill::onednn
