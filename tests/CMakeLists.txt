find_package(GTest REQUIRED)
# jobs/test.sh puts these here. Next comes the system's Python, which has the distribution's h5py and pytest.
set(tools ${PROJECT_BINARY_DIR}/tools)
find_program(CODISTILL_PYTHON python3 HINTS ${tools}/python/bin /usr/bin REQUIRED
             DOC "A Python with pytest, numpy, h5py, xxhash, safetensors, tensorboard and onnxruntime")

set(test_environment
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
    OMPI_MCA_hwloc_base_binding_policy=none PRTE_MCA_hwloc_default_binding_policy=none
    OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl_tcp_if_include=lo
    OMP_WAIT_POLICY=passive  # Tests share the cores, so idle threads must not spin.
    # As QUICK_START in e2e/harness.py.
    HWLOC_PLUGINS_PATH=/nonexistent HWLOC_COMPONENTS=-linux:pci,-linux:io PMIX_MCA_gds=hash)

add_compile_options(${CODISTILL_LESS_OPTIMISATION})

add_library(test_support STATIC support/main.cpp support/ranks.cpp)
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_support PUBLIC GTest::gmock codistill_comm codistill_storage)

# These tests have time limits of a few seconds, and most of them mostly sleep. So that they hold up nothing,
# jobs/test.sh runs one test more than there are cores. So that they keep their limits, only one of them runs for each
# two cores, and all other tests have a lower priority.
set(timed_tests nccl-mock e2e.check e2e.check_job e2e.fast_paths e2e.gpu_logic e2e.mirror e2e.reproducible
                e2e.run_folder e2e.sites_absent e2e.slow_link e2e.slurm e2e.starting e2e.stopping e2e.two_hosts
                e2e.watchdog e2e.webhdfs)
# ctest starts the costliest first, so that no core is left alone with a long one at the end.
set(long_tests comm gpu-gradients gpu-kernels gpu-kernels-full-teams models sanitized e2e.bf16 e2e.bundle e2e.docs
               e2e.hdfs e2e.install e2e.interruptions e2e.kills e2e.loss_reference e2e.memory e2e.merging
               e2e.model_reference e2e.onnx_reference e2e.s3 e2e.sites e2e.study e2e.team_reference e2e.tokenizer)
cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)
math(EXPR timed_lanes "(${cores} + 1) / 2")

# The arguments after the test's name are its command.
function(codistill_add_test name)
  string(REGEX REPLACE "\\.[0-9]+-ranks$" "" suite ${name})
  set(priority nice -n 5)
  set(properties COST 1)
  if(suite IN_LIST timed_tests)
    list(FIND timed_tests ${suite} place)
    math(EXPR lane "${place} % ${timed_lanes}")
    set(priority "")
    set(properties COST 3 RESOURCE_LOCK timed-lane-${lane})
  elseif(suite IN_LIST long_tests)
    set(properties COST 2)
  endif()
  add_test(NAME ${name} COMMAND ${priority} ${ARGN})
  set_tests_properties(${name} PROPERTIES ${properties})
endfunction()

# Runs a GoogleTest executable at each of the rank counts that follow it.
function(codistill_add_runs name target)
  foreach(ranks ${ARGN})
    codistill_add_test(${name}.${ranks}-ranks ${PROJECT_SOURCE_DIR}/tests/in_own_tmpdir.sh
                       ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${ranks} $<TARGET_FILE:${target}> --gtest_color=no)
    set_tests_properties(${name}.${ranks}-ranks PROPERTIES ENVIRONMENT "${test_environment}" TIMEOUT 600
                         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  endforeach()
endfunction()

# A suite runs at 1, 2, 3 and 4 ranks, unless it is named here because none of its tests communicates.
foreach(folder check core data report storage weights)
  set(ranks_of_${folder} 1)
endforeach()
# In these, each rank draws random cases of its own. The largest cases of nn run only in a job of one rank.
set(ranks_of_compute 4)
set(ranks_of_nn 1 4)

# Builds the suite in a folder, and runs it.
function(codistill_suite folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(test_${folder} ${sources})
  target_link_libraries(test_${folder} PRIVATE test_support codistill_${folder})
  if(NOT DEFINED ranks_of_${folder})
    set(ranks_of_${folder} 1 2 3 4)
  endif()
  codistill_add_runs(${folder} test_${folder} ${ranks_of_${folder}})
endfunction()

file(GLOB folders CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
if(NOT CODISTILL_ONNX)
  list(REMOVE_ITEM folders models)
endif()
foreach(folder ${folders})
  if(TARGET codistill_${folder})
    codistill_suite(${folder})
  endif()
endforeach()
if(CODISTILL_ONNX)
  add_library(onnx_for_tests INTERFACE)
  target_link_libraries(onnx_for_tests INTERFACE ONNX::onnx_proto)
  # These paths are relative to the clone, where the suites run, so that ccache serves a clone in another folder.
  target_compile_definitions(onnx_for_tests INTERFACE ONNX_SAMPLES="tests/samples/onnx" DOCS="docs")
  target_link_libraries(test_models PRIVATE onnx_for_tests)
  find_path(ONNX_TEST_DATA pytorch-converted PATHS ${tools}/debian/usr /usr PATH_SUFFIXES share/libonnx-testdata/data)
  target_compile_definitions(test_models PRIVATE ONNX_TEST_DATA="${ONNX_TEST_DATA}"
                                                 CURRENT_ONNX_CASES="build/tools/onnx/cases")
endif()
# As on a CPU without bfloat16 instructions.
codistill_add_runs(compute-emulated test_compute 1)
set_property(TEST compute-emulated.1-ranks APPEND PROPERTY ENVIRONMENT ONEDNN_MAX_CPU_ISA=AVX2)
target_link_libraries(test_comm PRIVATE codistill::kokkos)
target_link_libraries(test_nn PRIVATE codistill_models codistill_tasks)
# The gradient test fails until it has a case for each operator's file.
file(GLOB operators CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/lib/codistill/nn/ops/*.cpp)
list(TRANSFORM operators REPLACE "^.*/(.*)\\.cpp$" "\\1")
list(JOIN operators , operators)
target_compile_definitions(test_nn PRIVATE OPERATORS="${operators}")

foreach(folder ${folders})
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()

# Libraries that the end-to-end tests preload, to plant a fault under the unchanged executable.
file(GLOB faults CONFIGURE_DEPENDS faults/*.cpp)
foreach(source ${faults})
  cmake_path(GET source STEM name)
  add_library(fault_${name} MODULE ${source})
  target_link_libraries(fault_${name} PRIVATE MPI::MPI_CXX ${CMAKE_DL_LIBS})
  set_target_properties(fault_${name} PROPERTIES PREFIX "" OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY faults)
endforeach()

file(GLOB scripts CONFIGURE_DEPENDS e2e/test_*.py)
foreach(script ${scripts})
  cmake_path(GET script STEM name)
  string(REPLACE test_ e2e. name ${name})
  codistill_add_test(${name} ${CODISTILL_PYTHON} -B -m pytest -q -rs -p no:cacheprovider ${script})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 ENVIRONMENT
                       "CODISTILL_BUILD=${PROJECT_BINARY_DIR};CODISTILL_MPIRUN=${MPIEXEC_EXECUTABLE};CODISTILL_CUDA=${CODISTILL_CUDA}"
                       ENVIRONMENT_MODIFICATION PATH=path_list_append:${tools}/seaweedfs/bin)
endforeach()
