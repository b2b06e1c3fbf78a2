# The Hopper model. Its twins/ shadow the header that holds every special instruction.
set(here ${CMAKE_CURRENT_LIST_DIR})
file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/sm90/*.cu)
fp4_model_kernels(fp4_model_sm90 ${FP4_PORTABLE_KERNELS} ${sources})
target_link_libraries(fp4_model_sm90 PUBLIC fp4_model_cuda fp4_sm90_plan)
target_compile_options(fp4_model_sm90 PUBLIC -iquote${here}/twins -Wno-psabi)

add_executable(fp4run-sm90-tests ${here}/../sm100/barriers.cc ${here}/../sm100/copies.cc
  ${here}/wrappers.cc ${here}/gemm_test.cc)
target_link_libraries(fp4run-sm90-tests PRIVATE fp4_model_sm90 PkgConfig::criterion)
