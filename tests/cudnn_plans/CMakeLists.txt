if(NOT TARGET codistill::cuda)
  return()
endif()

# It has its own main(), since it must not look for a GPU.
add_executable(test_cudnn_plans plans_test.cpp)
set_target_properties(test_cudnn_plans PROPERTIES UNITY_BUILD OFF)
target_include_directories(test_cudnn_plans PRIVATE ..)
target_compile_definitions(test_cudnn_plans PRIVATE HAS_CUDNN_FRONTEND=$<TARGET_EXISTS:codistill::cudnn_frontend>)
if(NOT CODISTILL_CUDA)
  target_link_libraries(test_cudnn_plans PRIVATE cuda_backends)
  if(TARGET codistill::cudnn_frontend)
    target_sources(test_cudnn_plans PRIVATE ${PROJECT_SOURCE_DIR}/lib/codistill/compute/backends/cudnn_frontend/attention.cpp)
    target_link_libraries(test_cudnn_plans PRIVATE codistill::cudnn_frontend)
    target_compile_options(test_cudnn_plans PRIVATE -O0)  # That halves the time which its headers take.
  else()
    target_link_libraries(test_cudnn_plans PRIVATE unfused_attention)
  endif()
endif()
target_link_libraries(test_cudnn_plans PRIVATE codistill_models codistill_comm codistill::cuda GTest::gmock_main)

# cuDNN's engines for attention load the driver, so the toolkit's stub stands in for it.
find_file(CUDA_DRIVER_STUB stubs/libcuda.so HINTS ${CUDAToolkit_LIBRARY_DIR} ${CUDAToolkit_LIBRARY_ROOT}/lib64)
if(CUDA_DRIVER_STUB)
  file(CREATE_LINK ${CUDA_DRIVER_STUB} ${CMAKE_CURRENT_BINARY_DIR}/libcuda.so.1 SYMBOLIC)
endif()
codistill_add_test(cudnn-plans $<TARGET_FILE:test_cudnn_plans> --gtest_color=no)
set_tests_properties(cudnn-plans PROPERTIES TIMEOUT 300 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
                     ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${CMAKE_CURRENT_BINARY_DIR})
