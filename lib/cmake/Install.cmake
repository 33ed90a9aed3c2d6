# Two components: `program` is what runs, and `library` is what an outside program builds with.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set_target_properties(codistill PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS codistill COMPONENT program)
install(DIRECTORY jobs DESTINATION ${CMAKE_INSTALL_DATADIR}/codistill COMPONENT program USE_SOURCE_PERMISSIONS
        FILES_MATCHING PATTERN *.sbatch PATTERN *.toml PATTERN study*.py PATTERN spack_repo EXCLUDE PATTERN __pycache__ EXCLUDE)
install(FILES app/completion.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME codistill
        COMPONENT program)
install(FILES README.md CHANGELOG.md TYPE DOC COMPONENT program)
install(FILES LICENSE TYPE DOC RENAME copyright COMPONENT program)
install(DIRECTORY docs TYPE DOC COMPONENT program)

# docs/groups.md promises the first list. The second is what those include.
set(public_headers comm/job comm/job_device comm/group comm/topology core/error core/heartbeat)
set(included_headers comm/operation core/backend core/clock core/device core/device_memory core/index core/pulse)
foreach(header ${public_headers} ${included_headers})
  cmake_path(GET header PARENT_PATH folder)
  install(FILES lib/codistill/${header}.hpp DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/codistill/${folder} COMPONENT library)
endforeach()

add_library(codistill_library INTERFACE)
target_link_libraries(codistill_library INTERFACE codistill_comm codistill::kokkos)
target_compile_features(codistill_library INTERFACE cxx_std_20)
set_target_properties(codistill_library PROPERTIES EXPORT_NAME codistill)
install(TARGETS codistill_library codistill_comm codistill_core EXPORT codistillTargets COMPONENT library
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/codistill)
install(EXPORT codistillTargets NAMESPACE codistill:: DESTINATION ${package_folder} COMPONENT library)
configure_file(lib/cmake/codistillConfig.cmake.in package/codistillConfig.cmake @ONLY)
write_basic_package_version_file(package/codistillConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/package/codistillConfig.cmake
              ${PROJECT_BINARY_DIR}/package/codistillConfigVersion.cmake
              lib/cmake/KokkosTarget.cmake lib/cmake/CudaTarget.cmake
        DESTINATION ${package_folder} COMPONENT library)
