if(NOT TARGET codistill::cuda OR CODISTILL_CUDA)
  return()
endif()

# The CUDA back ends, over Kokkos's CPU kernels. Given to the linker first, they take the place of the CPU's.
set(library ${PROJECT_SOURCE_DIR}/lib/codistill)
add_library(cuda_backends OBJECT
            ${library}/core/backends/cuda.cpp ${library}/core/backends/cuda_driver.cpp
            ${library}/comm/backends/nccl_communicator.cpp ${library}/comm/backends/nccl_transport.cpp
            ${library}/compute/backends/cublas.cpp)
target_link_libraries(cuda_backends PUBLIC codistill_core PRIVATE codistill::cuda_headers)

# Against the real libraries. It cannot train, since its memory is the host's, but it links, starts and looks for a GPU.
add_executable(codistill_real_libraries $<TARGET_OBJECTS:codistill>)
target_link_libraries(codistill_real_libraries PRIVATE cuda_backends codistill_train codistill_check codistill::cuda)

add_library(stand_in OBJECT cuda_runtime.cpp cublas.cpp nccl.cpp nccl_kernels.cpp post.cpp)
target_link_libraries(stand_in PUBLIC codistill::cuda_headers MPI::MPI_CXX fmt::fmt)

add_executable(codistill_stand_in $<TARGET_OBJECTS:codistill>)
target_link_libraries(codistill_stand_in PRIVATE cuda_backends stand_in codistill_train codistill_check)

add_executable(test_nccl $<TARGET_OBJECTS:test_comm> $<TARGET_OBJECTS:test_compute> rules_test.cpp)
target_link_libraries(test_nccl PRIVATE cuda_backends stand_in test_support codistill_compute codistill::kokkos)
codistill_add_runs(nccl-stand-in test_nccl 2 4)
# The stand-in would hold several copies of that test's 2 GB, and show nothing about NCCL.
set_property(TEST nccl-stand-in.2-ranks APPEND PROPERTY ENVIRONMENT GTEST_FILTER=-*TwoToThe31*)
