cmake_minimum_required(VERSION 3.22)
# C is there because FindHDF5 probes with it.
project(codistill VERSION 0.1.0 LANGUAGES C CXX)

set(CODISTILL_MATMUL onednn CACHE STRING "Matrix library on CPUs: onednn or cblas")
set_property(CACHE CODISTILL_MATMUL PROPERTY STRINGS onednn cblas)
option(CODISTILL_NATIVE "Use every vector instruction of the processor that builds" ON)
option(CODISTILL_REMOTE "Reach S3 and WebHDFS, with libcurl and pugixml" ON)
option(CODISTILL_ZIP "Read zip archives and .npz files, with libzip" ON)
option(CODISTILL_WERROR "Treat compiler warnings as errors" OFF)
option(BUILD_TESTING "Build the tests" ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(lib/cmake/Dependencies.cmake)
include(lib/cmake/CompilerFlags.cmake)

add_subdirectory(lib)
add_subdirectory(app)
if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()
