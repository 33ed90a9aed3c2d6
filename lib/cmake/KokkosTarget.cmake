# Defines codistill::kokkos and CODISTILL_CUDA. The installed package includes this file too.
# Debian's Kokkos 5 leaves out two empty archives that its CMake package names. These variables skip CMake's check that
# they exist.
foreach(part kokkosalgorithms kokkossimd)
  set(_cmake_import_check_xcframework_for_Kokkos::${part} ${CMAKE_CURRENT_LIST_DIR})
endforeach()
find_package(Kokkos REQUIRED)
if(Kokkos_DEVICES MATCHES "HIP|SYCL")
  message(FATAL_ERROR "This Kokkos is built for ${Kokkos_DEVICES}, but codistill has back ends for CPUs and CUDA only.")
endif()
set(CODISTILL_CUDA OFF)
if(Kokkos_DEVICES MATCHES "CUDA")
  set(CODISTILL_CUDA ON)
endif()

add_library(codistill::kokkos INTERFACE IMPORTED)
if(TARGET trilinos_kokkoscore)
  # Debian's Kokkos is part of Trilinos, and its targets name an include folder that does not exist.
  find_library(KOKKOS_CORE_LIBRARY trilinos_kokkoscore HINTS ${Kokkos_LIBRARY_DIRS} REQUIRED)
  find_path(KOKKOS_INCLUDE_DIR Kokkos_Core.hpp HINTS ${Kokkos_INCLUDE_DIRS} PATH_SUFFIXES trilinos REQUIRED)
  target_include_directories(codistill::kokkos INTERFACE ${KOKKOS_INCLUDE_DIR})
  target_link_libraries(codistill::kokkos INTERFACE ${KOKKOS_CORE_LIBRARY} ${CMAKE_DL_LIBS})
else()
  target_link_libraries(codistill::kokkos INTERFACE Kokkos::kokkoscore Kokkos::kokkoscontainers)
endif()

if(CODISTILL_CUDA)
  # fmt 9 takes nvcc for a compiler without constexpr, and nvcc cannot evaluate its checks of format strings.
  # Every build for CPUs still makes those.
  target_compile_definitions(codistill::kokkos INTERFACE FMT_USE_CONSTEXPR=1 FMT_CONSTEVAL=)
endif()
