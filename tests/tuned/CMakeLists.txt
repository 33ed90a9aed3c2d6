# The files that get the kernels' flags, compiled for AVX2, AVX-512 and AVX512-BF16 whatever this machine has: their
# code and their warnings differ. .ci/run builds the target `tuned_files`; nothing runs it.
add_custom_target(tuned_files)
if(CODISTILL_CUDA OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  return()
endif()

get_target_property(sources codistill_compute SOURCES)
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/lib/ REGEX "^codistill/")
list(APPEND sources ${PROJECT_SOURCE_DIR}/lib/codistill/core/hash.cpp)
foreach(level x86-64-v3 cooperlake x86-64-v4)
  if(level STREQUAL x86-64-v4)
    list(FILTER sources INCLUDE REGEX avx512_bf16/)  # Only these differ from cooperlake's.
  endif()
  add_library(tuned_${level} OBJECT EXCLUDE_FROM_ALL ${sources})
  set_target_properties(tuned_${level} PROPERTIES UNITY_BUILD ON EXPORT_COMPILE_COMMANDS OFF)
  target_compile_options(tuned_${level} PRIVATE -O3 ${CODISTILL_ARITHMETIC_FLAGS} -march=${level} -mprefer-vector-width=512)
  target_link_libraries(tuned_${level} PRIVATE codistill_core codistill::kokkos codistill::random123 codistill::matmul
                                               PkgConfig::XXHASH PkgConfig::DEFLATE ZLIB::ZLIB)
  add_dependencies(tuned_files tuned_${level})
endforeach()
