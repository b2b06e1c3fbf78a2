# The target `emulated`: a program in emulated/ whose cuda back end runs our Blackwell kernels on a
# Hopper. Its twins/ shadow the three headers with instructions that a Hopper lacks.
set(here ${CMAKE_CURRENT_LIST_DIR})
set(sources blackwell/pack.cu sm100/gemm.cu sm120/gemm.cu)
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/kernels/)

if(TARGET fp4_sm100)
  file(GLOB portable CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/gpu/*.cu)
  add_library(emulated MODULE EXCLUDE_FROM_ALL ${sources} ${portable} ${here}/table.cu
    ${PROJECT_SOURCE_DIR}/kernels/gpu/cuda/cublas.cu
    ${PROJECT_SOURCE_DIR}/kernels/gpu/cuda/sensors.cu)
  set_target_properties(emulated PROPERTIES CUDA_ARCHITECTURES OFF OUTPUT_NAME fp4run-cuda
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulated)
  target_compile_options(emulated PRIVATE -gencode=arch=compute_90a,code=sm_90a -lineinfo)
  target_include_directories(emulated BEFORE PRIVATE ${here}/twins ${PROJECT_BINARY_DIR}/kernels)
  target_link_libraries(emulated PRIVATE fp4_blackwell_plan)
  target_link_options(emulated PRIVATE LINKER:--no-undefined)
  add_dependencies(emulated fp4run)
  # So that the copies below are made again when only those two have changed.
  set_property(TARGET emulated PROPERTY LINK_DEPENDS
    $<TARGET_FILE:fp4run> $<TARGET_FILE:fp4run-cpu>)
  add_custom_command(TARGET emulated POST_BUILD VERBATIM COMMAND ${CMAKE_COMMAND} -E copy
    $<TARGET_FILE:fp4run> $<TARGET_FILE:fp4run-cpu> ${PROJECT_BINARY_DIR}/emulated)
elseif(FP4_MODEL)
  # The emulation's own test, on the host.
  fp4_model_kernels(fp4_model_emulated ${sources})
  target_compile_options(fp4_model_emulated PRIVATE -iquote${here}/twins
    -iquote${here}/../model/sm100/twins -Wno-psabi)
  target_link_libraries(fp4_model_emulated PUBLIC fp4_model_cuda)
  add_executable(fp4run-emulated-tests ${here}/model_test.cc $<TARGET_OBJECTS:fp4_model_sm100_host>)
  target_link_libraries(fp4run-emulated-tests PRIVATE fp4_model_emulated fp4_model_portable
    fp4_blackwell_plan PkgConfig::criterion)
endif()
