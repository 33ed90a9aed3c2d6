find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_package(CLI11 REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.9 REQUIRED)
find_package(tomlplusplus 3 REQUIRED)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash>=0.8)
pkg_check_modules(DEFLATE REQUIRED IMPORTED_TARGET libdeflate)

# The C library has iconv. But where GNU's own lies beside another dependency, its header hides that one.
add_library(codistill::iconv INTERFACE IMPORTED)
find_library(ICONV_LIBRARY iconv)
if(ICONV_LIBRARY)
  target_link_libraries(codistill::iconv INTERFACE ${ICONV_LIBRARY})
endif()

if(CODISTILL_REMOTE)
  find_package(CURL 7.87 REQUIRED)
  find_package(OpenSSL REQUIRED COMPONENTS Crypto)
  find_package(pugixml REQUIRED)
endif()
if(CODISTILL_ZIP)
  pkg_check_modules(ZIP REQUIRED IMPORTED_TARGET libzip)
endif()

find_path(RANDOM123_INCLUDE_DIR Random123/philox.h REQUIRED)
add_library(codistill::random123 INTERFACE IMPORTED)
target_include_directories(codistill::random123 INTERFACE ${RANDOM123_INCLUDE_DIR})

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI 3 REQUIRED COMPONENTS CXX)

set(HDF5_PREFER_PARALLEL ON)
# Without this variable, FindHDF5 fails where the library is not named hdf5, as with HDF5 2 on Debian. It goes only into
# the target hdf5::hdf5, which we do not use.
set(HDF5_C_LIBRARY "${HDF5_C_LIBRARY}")
find_package(HDF5 1.10.7 REQUIRED COMPONENTS C)
if(NOT HDF5_IS_PARALLEL)
  message(FATAL_ERROR "The HDF5 in ${HDF5_INCLUDE_DIRS} was built without MPI. Set HDF5_ROOT to a parallel one.")
endif()

include(${CMAKE_CURRENT_LIST_DIR}/KokkosTarget.cmake)
# A build for CPUs looks too: its tests compile the CUDA back ends wherever they can.
include(${CMAKE_CURRENT_LIST_DIR}/CudaTarget.cmake)

add_library(codistill::matmul INTERFACE IMPORTED)
if(CODISTILL_CUDA)
  target_link_libraries(codistill::matmul INTERFACE codistill::cuda)
elseif(CODISTILL_MATMUL STREQUAL "onednn")
  # Debian's dnnl-config.cmake insists on OpenCL's headers, which the CPU functions do not need.
  find_path(DNNL_INCLUDE_DIR dnnl.h REQUIRED)
  find_library(DNNL_LIBRARY dnnl REQUIRED)
  target_include_directories(codistill::matmul INTERFACE ${DNNL_INCLUDE_DIR})
  target_link_libraries(codistill::matmul INTERFACE ${DNNL_LIBRARY})
elseif(CODISTILL_MATMUL STREQUAL "cblas")
  find_package(BLAS REQUIRED)
  find_path(CBLAS_INCLUDE_DIR NAMES cblas.h mkl_cblas.h PATH_SUFFIXES openblas mkl REQUIRED)
  target_include_directories(codistill::matmul INTERFACE ${CBLAS_INCLUDE_DIR})
  target_link_libraries(codistill::matmul INTERFACE BLAS::BLAS)
else()
  message(FATAL_ERROR "CODISTILL_MATMUL is '${CODISTILL_MATMUL}', but must be onednn or cblas.")
endif()
target_link_libraries(codistill::matmul INTERFACE ${CMAKE_DL_LIBS})
