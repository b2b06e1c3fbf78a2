# The Hopper model. Its twins/ shadow the header that holds every special instruction.
set(here ${CMAKE_CURRENT_LIST_DIR})
file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/sm90/*.cu)
fp4_model_kernels(fp4_model_sm90 ${FP4_PORTABLE_KERNELS} ${sources})
target_link_libraries(fp4_model_sm90 PUBLIC fp4_model_cuda fp4_sm90_plan)
target_compile_options(fp4_model_sm90 PUBLIC -iquote${here}/twins -Wno-psabi)

add_library(fp4_model_sm90_host OBJECT ${here}/../sm100/barriers.cc ${here}/../sm100/copies.cc
  ${here}/wrappers.cc)
target_link_libraries(fp4_model_sm90_host PUBLIC fp4_model_sm90)

add_executable(fp4run-sm90-tests ${here}/gemm_test.cc)
target_link_libraries(fp4run-sm90-tests PRIVATE fp4_model_sm90_host fp4_model_sm90
  PkgConfig::criterion)

# In a build without CUDA it can be the cuda back end, so that whole jobs run in it.
if(NOT TARGET fp4run-cuda)
  add_library(sm90-module MODULE EXCLUDE_FROM_ALL $<TARGET_OBJECTS:fp4_model_sm90_host>)
  target_link_libraries(sm90-module PRIVATE fp4_model_sm90)
  set_target_properties(sm90-module PROPERTIES OUTPUT_NAME fp4run-cuda)
endif()
