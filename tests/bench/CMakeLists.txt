# The executable's own objects, with a stopwatch around each matrix product. A GPU's would need events instead.
if(NOT CODISTILL_CUDA)
  add_executable(codistill_timed_products $<TARGET_OBJECTS:codistill> timed_products.cpp)
  target_link_libraries(codistill_timed_products PRIVATE codistill_train codistill_check)
  target_link_options(codistill_timed_products PRIVATE -Wl,--wrap=_ZN9codistill8multiplyERKNS_7ProductE)
endif()
