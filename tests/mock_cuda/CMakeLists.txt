if(NOT TARGET codistill::cuda OR CODISTILL_CUDA)
  return()
endif()

# Given to the linker first, these take the place of the CPU's back ends.
set(library ${PROJECT_SOURCE_DIR}/lib/codistill)
file(GLOB backends CONFIGURE_DEPENDS ${library}/core/backends/cuda*.cpp ${library}/comm/backends/nccl*.cpp
     ${library}/compute/backends/cu*.cpp)
add_library(cuda_backends OBJECT ${backends})
target_link_libraries(cuda_backends PUBLIC codistill_core PRIVATE codistill::cuda_headers)

# The mock has no fused attention.
add_library(unfused_attention OBJECT ${library}/compute/backends/no_cudnn_frontend.cpp)
target_link_libraries(unfused_attention PRIVATE codistill_core)

# Against the real libraries. It cannot train, since its kernels are the CPU's, but it links, starts and looks for a GPU.
add_executable(codistill_real_libraries $<TARGET_OBJECTS:codistill>)
target_link_libraries(codistill_real_libraries PRIVATE cuda_backends unfused_attention codistill_check codistill_report codistill::cuda)

add_library(mock OBJECT cuda_runtime.cpp streams.cpp memory.cpp kernels.cpp cublas.cpp cudnn.cpp convolution.cpp nccl.cpp
                        nccl_kernels.cpp post.cpp)
target_link_libraries(mock PUBLIC codistill::cuda_headers MPI::MPI_CXX fmt::fmt)

# Every kernel again, in the shape that it has on a GPU.
file(GLOB kernels CONFIGURE_DEPENDS ${library}/compute/*.cpp)
add_library(gpu_kernels OBJECT ${kernels})
target_include_directories(gpu_kernels BEFORE PRIVATE include .)
target_compile_options(gpu_kernels PRIVATE ${CODISTILL_ARITHMETIC_FLAGS})
target_link_libraries(gpu_kernels PRIVATE codistill_core codistill::kokkos codistill::random123)

add_executable(codistill_mock $<TARGET_OBJECTS:codistill>)
target_link_libraries(codistill_mock PRIVATE cuda_backends unfused_attention gpu_kernels mock codistill_check codistill_report)

add_executable(test_nccl $<TARGET_OBJECTS:test_comm> rules_test.cpp failures_test.cpp)
target_link_libraries(test_nccl PRIVATE cuda_backends unfused_attention gpu_kernels mock test_support codistill_checkpoint codistill::kokkos)
codistill_add_runs(nccl-mock test_nccl 2 4)
# The mock would hold several copies of that test's 2 GB, and show nothing about NCCL.
set_property(TEST nccl-mock.2-ranks APPEND PROPERTY ENVIRONMENT GTEST_FILTER=-*TwoToThe31*)

add_executable(test_gpu_kernels $<TARGET_OBJECTS:test_compute> $<TARGET_OBJECTS:test_nn>)
target_link_libraries(test_gpu_kernels PRIVATE cuda_backends unfused_attention gpu_kernels mock test_support codistill_models codistill_tasks)
codistill_add_runs(gpu-kernels test_gpu_kernels 1)
set_property(TEST gpu-kernels.1-ranks APPEND PROPERTY ENVIRONMENT GTEST_FILTER=-Gradients.*)
# This takes as long as all the others. The mock's convolutions are plain loops, and too slow for a ResNet.
codistill_add_runs(gpu-gradients test_gpu_kernels 1)
set_property(TEST gpu-gradients.1-ranks APPEND PROPERTY ENVIRONMENT GTEST_FILTER=Gradients.*:-*LargeModels*)
# With as many threads in a team as on a GPU. The gradient test would then take minutes.
codistill_add_runs(gpu-kernels-full-teams test_gpu_kernels 1)
set_property(TEST gpu-kernels-full-teams.1-ranks APPEND PROPERTY ENVIRONMENT MOCK_CUDA_TEAM_THREADS=512
             GTEST_FILTER=-Gradients.*)
