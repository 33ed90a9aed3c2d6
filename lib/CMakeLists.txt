# One target for each folder of codistill/. A folder may include only from the folders that it USES.
function(codistill_folder folder)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "USES;LIBRARIES")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS codistill/${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/codistill/${folder}/backends/")
  if(folder STREQUAL onnx AND CODISTILL_ONNX)
    list(FILTER sources EXCLUDE REGEX "/no_onnx.cpp$")
    list(APPEND ARG_LIBRARIES ONNX::onnx_proto)
  elseif(folder STREQUAL onnx)
    set(sources codistill/onnx/no_onnx.cpp)
  endif()
  list(TRANSFORM ARG_USES PREPEND codistill_)
  add_library(codistill_${folder} STATIC ${sources})
  target_include_directories(codistill_${folder} PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
  target_link_libraries(codistill_${folder} PUBLIC fmt::fmt Threads::Threads ${ARG_USES} PRIVATE ${ARG_LIBRARIES})
  # Back ends stay out of the folder's unity file, because tests replace them when they link.
  set_target_properties(codistill_${folder} PROPERTIES UNITY_BUILD_MODE GROUP EXPORT_NAME ${folder})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${folder})
endfunction()

# This folder is installed, and its users should not need pkg-config.
codistill_folder(core LIBRARIES codistill::kokkos
                 "$<BUILD_INTERFACE:codistill::random123;PkgConfig::XXHASH;PkgConfig::DEFLATE;ZLIB::ZLIB>"
                 "$<INSTALL_INTERFACE:${XXHASH_LINK_LIBRARIES};${DEFLATE_LINK_LIBRARIES};${ZLIB_LIBRARIES}>")
codistill_folder(comm USES core LIBRARIES MPI::MPI_CXX ${CMAKE_DL_LIBS})
codistill_folder(storage USES core LIBRARIES HDF5::HDF5 MPI::MPI_CXX codistill::fp16 nlohmann_json::nlohmann_json)
# The tests link a sanitized copy in its place.
set_source_files_properties(codistill/storage/safetensors.cpp PROPERTIES UNITY_GROUP safetensors)
codistill_folder(config USES storage LIBRARIES tomlplusplus::tomlplusplus)
codistill_folder(text USES core LIBRARIES PkgConfig::PCRE2 PkgConfig::UTF8PROC nlohmann_json::nlohmann_json)
codistill_folder(compute USES core LIBRARIES codistill::kokkos codistill::random123 codistill::matmul)
codistill_folder(nn USES compute)
codistill_folder(onnx USES nn storage)
codistill_folder(models USES onnx config text LIBRARIES nlohmann_json::nlohmann_json)
codistill_folder(optim USES nn)
codistill_folder(parallel USES nn comm)
codistill_folder(checkpoint USES nn storage comm LIBRARIES nlohmann_json::nlohmann_json)
codistill_folder(teams USES parallel checkpoint)
# Sites merge on their own machines, and must get the same bits.
target_compile_options(codistill_teams PRIVATE -ffp-contract=off)
codistill_folder(data USES compute config comm text
                 LIBRARIES Iconv::Iconv PkgConfig::UTF8PROC ZLIB::ZLIB codistill::fp16 codistill::random123
                           nlohmann_json::nlohmann_json)
codistill_folder(tasks USES data models LIBRARIES nlohmann_json::nlohmann_json)
codistill_folder(run USES models optim teams tasks LIBRARIES PkgConfig::ISAL nlohmann_json::nlohmann_json)
codistill_folder(sites USES run LIBRARIES nlohmann_json::nlohmann_json)
codistill_folder(weights USES sites LIBRARIES nlohmann_json::nlohmann_json)
codistill_folder(infer USES weights LIBRARIES codistill::random123 nlohmann_json::nlohmann_json)
codistill_folder(report USES sites LIBRARIES nlohmann_json::nlohmann_json)
codistill_folder(train USES infer LIBRARIES nlohmann_json::nlohmann_json)
codistill_folder(check USES train LIBRARIES HDF5::HDF5 MPI::MPI_CXX nlohmann_json::nlohmann_json)

# An optional part of a folder is its backends/PART, or else the file backends/no_PART.cpp, which says so.
function(codistill_optional_part folder part wanted)
  if(wanted)
    file(GLOB sources CONFIGURE_DEPENDS codistill/${folder}/backends/${part}/*.cpp)
    target_link_libraries(codistill_${folder} PRIVATE ${ARGN})
  else()
    set(sources codistill/${folder}/backends/no_${part}.cpp)
  endif()
  target_sources(codistill_${folder} PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${part})
endfunction()

codistill_optional_part(storage remote ${CODISTILL_REMOTE} CURL::libcurl OpenSSL::Crypto pugixml::pugixml
                        nlohmann_json::nlohmann_json)
codistill_optional_part(storage zip ${CODISTILL_ZIP} PkgConfig::ZIP)

if(CODISTILL_CUDA)
  target_sources(codistill_core PRIVATE codistill/core/backends/cuda.cpp codistill/core/backends/cuda_driver.cpp)
  target_sources(codistill_comm PRIVATE codistill/comm/backends/nccl_communicator.cpp
                 codistill/comm/backends/nccl_launch_queue.cpp codistill/comm/backends/nccl_transport.cpp)
  # These hold no kernel. Apart from Kokkos they are spared nvcc, which would take minutes for cudnn-frontend.
  file(GLOB vendor_sources CONFIGURE_DEPENDS codistill/compute/backends/cu*.cpp)
  add_library(codistill_vendor OBJECT ${vendor_sources})
  set_target_properties(codistill_vendor PROPERTIES UNITY_BUILD OFF)
  target_link_libraries(codistill_vendor PRIVATE codistill_core codistill::cuda_headers)
  if(TARGET codistill::cudnn_frontend)
    target_sources(codistill_vendor PRIVATE codistill/compute/backends/cudnn_frontend/attention.cpp)
    target_link_libraries(codistill_vendor PRIVATE codistill::cudnn_frontend)
  else()
    message(STATUS "Without cudnn-frontend, attention is not fused. Set CUDNN_FRONTEND_ROOT to use it.")
    target_sources(codistill_vendor PRIVATE codistill/compute/backends/no_cudnn_frontend.cpp)
  endif()
  target_sources(codistill_compute PRIVATE $<TARGET_OBJECTS:codistill_vendor>)
  target_link_libraries(codistill_core PRIVATE codistill::cuda ${CMAKE_DL_LIBS})
  target_link_libraries(codistill_comm PRIVATE codistill::cuda)
  # Takes cuda_driver.cpp's functions before Kokkos asks for them, and then drops the driver's library.
  target_link_options(codistill_core INTERFACE -Wl,--undefined=cuCtxGetDevice -Wl,--as-needed)
else()
  target_sources(codistill_core PRIVATE codistill/core/backends/host.cpp)
  target_sources(codistill_comm PRIVATE codistill/comm/backends/host.cpp)
  set(cpu_kernels ${CODISTILL_MATMUL} cpu_gemm cpu_without_cuda dense_gemm direct_convolution few_rows_gemm gather_bytes
                  simd_attention sparse_gemm tiles winograd_convolution avx512_bf16/attention avx512_bf16/convolution
                  avx512_bf16/gemm avx512_bf16/pairs)
  list(TRANSFORM cpu_kernels REPLACE .+ codistill/compute/backends/\\0.cpp)
  target_sources(codistill_compute PRIVATE ${cpu_kernels})
  if(CODISTILL_MATMUL STREQUAL "onednn")
    target_sources(codistill_compute PRIVATE codistill/compute/backends/onednn_convolution.cpp)
  endif()
endif()
target_compile_options(codistill_compute PRIVATE ${CODISTILL_KERNEL_FLAGS})
target_compile_options(codistill_teams PRIVATE ${CODISTILL_ARITHMETIC_FLAGS})  # All teams must merge to the same bits.
if(CODISTILL_QUICK_BUILD)
  set_target_properties(codistill_compute PROPERTIES UNITY_BUILD OFF)  # The kernels are the same in every build.
  foreach(folder check config models onnx report weights)  # No training step waits for these.
    target_compile_options(codistill_${folder} PRIVATE ${CODISTILL_LESS_OPTIMISATION})
  endforeach()
endif()
set_source_files_properties(codistill/core/hash.cpp PROPERTIES COMPILE_OPTIONS "${CODISTILL_KERNEL_FLAGS}")
target_compile_definitions(codistill_core PRIVATE CODISTILL_VERSION="${PROJECT_VERSION}")
if(fmt_VERSION VERSION_GREATER_EQUAL 12)
  target_compile_definitions(codistill_core PUBLIC FMT_DEPRECATED_HEAVY_CORE)  # Keeps fmt::format in <fmt/core.h>.
endif()
