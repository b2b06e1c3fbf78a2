# The Blackwell model. Its twins/ shadow the headers that hold every special instruction.
if(NOT FP4_MODEL)
  return()
endif()
set(here ${CMAKE_CURRENT_LIST_DIR})
set(sources blackwell/pack.cu sm100/gemm.cu sm100/libraries/quantize.cu sm120/gemm.cu)
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/kernels/)

fp4_model_kernels(fp4_model_portable ${FP4_PORTABLE_KERNELS})
target_link_libraries(fp4_model_portable PUBLIC fp4_model_cuda)
fp4_model_kernels(fp4_model_sm100 ${sources})
target_link_libraries(fp4_model_sm100 PUBLIC fp4_model_cuda fp4_blackwell_plan)
target_compile_options(fp4_model_sm100 PUBLIC -iquote${here}/twins -Wno-psabi)

add_library(fp4_model_sm100_host OBJECT ${here}/barriers.cc ${here}/copies.cc
  ${here}/tensor_cores.cc ${here}/tensor_memory.cc ${here}/warp_mma.cc ${here}/wrappers.cc)
target_link_libraries(fp4_model_sm100_host PUBLIC fp4_model_sm100)
set_source_files_properties(${here}/tensor_cores.cc ${here}/warp_mma.cc
  PROPERTIES COMPILE_OPTIONS -O3)

add_executable(fp4run-sm100-tests ${here}/gemm_test.cc ${here}/mistakes_test.cc
  ${here}/operands_test.cc ${here}/plan_test.cc)
target_link_libraries(fp4run-sm100-tests PRIVATE fp4_model_sm100_host fp4_model_sm100
  fp4_model_portable PkgConfig::criterion)

# Copied to libfp4run-cuda.so, it lets whole jobs run in the model.
add_library(sm100-module MODULE EXCLUDE_FROM_ALL $<TARGET_OBJECTS:fp4_model_sm100_host>)
target_link_libraries(sm100-module PRIVATE fp4_model_sm100 fp4_model_portable)

if(FP4_CUTLASS)
  find_package(CUDAToolkit REQUIRED)
  add_library(fp4_cutlass_facts STATIC ${here}/cutlass_facts.cc)
  target_compile_features(fp4_cutlass_facts PRIVATE cxx_std_20)
  target_compile_options(fp4_cutlass_facts PRIVATE -O0)
  target_include_directories(fp4_cutlass_facts SYSTEM PRIVATE ${FP4_CUTLASS}/include
    ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_INCLUDE_DIRS}/cccl)
  target_sources(fp4run-sm100-tests PRIVATE ${here}/cutlass_test.cc)
  target_link_libraries(fp4run-sm100-tests PRIVATE fp4_cutlass_facts)
endif()
