# The Blackwell model. Its twins/ shadow the two headers that hold every special instruction.
if(NOT FP4_MODEL)
  return()
endif()
set(here ${CMAKE_CURRENT_LIST_DIR})
set(sm100 ${PROJECT_SOURCE_DIR}/kernels/sm100)

fp4_model_kernels(fp4_model_sm100 ${FP4_PORTABLE_KERNELS} ${sm100}/gemm.cu ${sm100}/quantize.cu
  ${here}/probe.cc)
target_link_libraries(fp4_model_sm100 PUBLIC fp4_model_cuda fp4_sm100_plan)
target_compile_options(fp4_model_sm100 PUBLIC -iquote${here}/twins -Wno-psabi)

add_executable(fp4run-sm100-tests ${here}/barriers.cc ${here}/copies.cc ${here}/tensor_cores.cc
  ${here}/tensor_memory.cc ${here}/wrappers.cc
  ${here}/gemm_test.cc ${here}/hardware_test.cc ${here}/operands_test.cc ${here}/plan_test.cc)
target_link_libraries(fp4run-sm100-tests PRIVATE fp4_model_sm100 PkgConfig::criterion)
set_source_files_properties(${here}/tensor_cores.cc PROPERTIES COMPILE_OPTIONS -O3)

# The same probe for real GPUs.
if(TARGET fp4_sm100)
  add_library(sm100-probe MODULE ${here}/probe.cu)
  set_target_properties(sm100-probe PROPERTIES CUDA_ARCHITECTURES "90-real;100-real")
  target_include_directories(sm100-probe PRIVATE ${PROJECT_BINARY_DIR}/kernels)
  target_link_libraries(sm100-probe PRIVATE fp4_quant)
  add_dependencies(fp4run-sm100-tests sm100-probe fp4run-trial)
endif()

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
