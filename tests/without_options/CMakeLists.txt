# The program as it is with every optional part configured off. Given to the linker first, these take the parts' place.
file(GLOB refusals ${PROJECT_SOURCE_DIR}/lib/codistill/*/backends/no_*.cpp
     ${PROJECT_SOURCE_DIR}/lib/codistill/onnx/no_onnx.cpp)
list(FILTER refusals EXCLUDE REGEX /no_cudnn_frontend.cpp$)  # That part belongs to builds for GPUs.
add_executable(codistill_without_options ${refusals} $<TARGET_OBJECTS:codistill>)
target_link_libraries(codistill_without_options PRIVATE codistill_check codistill_report)
target_link_options(codistill_without_options PRIVATE -Wl,--as-needed)
