# Defines codistill::cuda, if its libraries are there. The installed package of a GPU build includes this file too.
find_package(CUDAToolkit 12 QUIET)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ${NCCL_ROOT} ENV NCCL_ROOT PATH_SUFFIXES include)
find_library(NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR} ${NCCL_ROOT} ENV NCCL_ROOT PATH_SUFFIXES lib)
set(nccl_minor 0)
if(NCCL_INCLUDE_DIR)
  file(STRINGS ${NCCL_INCLUDE_DIR}/nccl.h nccl_minor REGEX "^#define NCCL_MINOR")
  string(REGEX MATCH "[0-9]+" nccl_minor "${nccl_minor}")
endif()
# cudnn_graph.h came with cuDNN 9.
find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ${CUDNN_ROOT} ENV CUDNN_ROOT PATH_SUFFIXES include)
find_library(CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR} ${CUDNN_ROOT} ENV CUDNN_ROOT PATH_SUFFIXES lib lib64)
if(CUDAToolkit_FOUND AND TARGET CUDA::cublasLt AND NCCL_LIBRARY AND nccl_minor GREATER_EQUAL 26 AND CUDNN_INCLUDE_DIR
   AND CUDNN_LIBRARY)
  add_library(codistill::cuda_headers INTERFACE IMPORTED)
  target_include_directories(codistill::cuda_headers INTERFACE ${NCCL_INCLUDE_DIR} ${CUDNN_INCLUDE_DIR}
                             ${CUDAToolkit_INCLUDE_DIRS})
  add_library(codistill::cuda INTERFACE IMPORTED)
  target_link_libraries(codistill::cuda INTERFACE codistill::cuda_headers CUDA::cudart CUDA::cublasLt ${CUDNN_LIBRARY}
                        ${NCCL_LIBRARY})
  # Optional, and only headers. The PyPI package nvidia-cudnn-frontend has them too.
  find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h HINTS ${CUDNN_FRONTEND_ROOT} ENV CUDNN_FRONTEND_ROOT PATH_SUFFIXES include)
  if(CUDNN_FRONTEND_INCLUDE_DIR)
    add_library(codistill::cudnn_frontend INTERFACE IMPORTED)
    target_include_directories(codistill::cudnn_frontend INTERFACE ${CUDNN_FRONTEND_INCLUDE_DIR})
    target_compile_definitions(codistill::cudnn_frontend INTERFACE CUDNN_FRONTEND_SKIP_JSON_LIB)
    target_link_libraries(codistill::cuda INTERFACE CUDA::nvrtc)
  endif()
elseif(CODISTILL_CUDA)
  message(FATAL_ERROR "This Kokkos is built for CUDA, so codistill needs the CUDA toolkit 12 or later with cuBLAS, cuDNN 9, "
                      "and NCCL 2.26 or later. Set CUDAToolkit_ROOT, CUDNN_ROOT and NCCL_ROOT.")
endif()
