# The executable's own objects, with a stopwatch around each gemm. A GPU's would need events instead.
if(NOT CODISTILL_CUDA)
  set(gemm _ZN9codistill4gemmERKNS_9BasicGemmINS_17BasicTypedPointerIKvEENS1_IvEEEE)
  add_executable(codistill_timed $<TARGET_OBJECTS:codistill> stopwatches.cpp)
  target_compile_definitions(codistill_timed PRIVATE GEMM_SYMBOL="${gemm}")
  target_link_libraries(codistill_timed PRIVATE codistill_check codistill_report)
  target_link_options(codistill_timed PRIVATE -Wl,--wrap=${gemm})
endif()
