include(CheckCXXCompilerFlag)

# With CUDA, Kokkos has a launcher of its own, which hands the files that use it to nvcc.
if(CODISTILL_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER AND NOT CODISTILL_CUDA)
  find_program(CCACHE_PROGRAM ccache)
  if(CCACHE_PROGRAM)
    # Clones in different folders share their objects only if neither the commands nor __FILE__ name the folder.
    set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE_PROGRAM})
    add_compile_options(-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)
  endif()
endif()

# Most of the compiler's time goes to headers, which a unity file reads once.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
if(CODISTILL_QUICK_BUILD)
  set(CMAKE_UNITY_BUILD ON)
  set(CODISTILL_LESS_OPTIMISATION $<$<CONFIG:Release>:-O1>)
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)  # GCC takes the included files for headers.
endif()

add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)
if(NOT CODISTILL_CUDA)
  add_compile_options(-Wpedantic)  # The code that nvcc generates is not.
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION MATCHES "^12")
  add_compile_options(-Wno-restrict)  # GCC 12 sees overlapping copies in std::string's own operators.
endif()
if(CODISTILL_WERROR)
  add_compile_options(-Werror)
endif()

# For the files that hold kernels. None of these flags lets the compiler reorder a sum or assume finite numbers.
# Nor may it fuse a product with a sum, which it could do in a loop's vectors but not in its remainder.
set(CODISTILL_ARITHMETIC_FLAGS -fopenmp-simd -ffp-contract=off -fno-math-errno -fno-trapping-math)
set(CODISTILL_KERNEL_FLAGS ${CODISTILL_ARITHMETIC_FLAGS})
if(CODISTILL_NATIVE)
  foreach(flag -march=native -mprefer-vector-width=512)
    string(MAKE_C_IDENTIFIER "HAS${flag}" supported)
    check_cxx_compiler_flag(${flag} ${supported})
    if(${supported})
      list(APPEND CODISTILL_KERNEL_FLAGS ${flag})
    endif()
  endforeach()
endif()
