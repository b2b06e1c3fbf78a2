include(WgmmaShapes)
fp4_write_wgmma_shapes(${CMAKE_CURRENT_BINARY_DIR}/wgmma_shapes.h 160)
file(GLOB sources CONFIGURE_DEPENDS sm90/*.cu)
add_library(fp4_sm90 OBJECT ${sources})
set_target_properties(fp4_sm90 PROPERTIES CUDA_ARCHITECTURES OFF
  CUDA_COMPILER_LAUNCHER ${PROJECT_SOURCE_DIR}/cmake/refuse-serialized-wgmma)
target_compile_options(fp4_sm90 PRIVATE -gencode=arch=compute_90a,code=sm_90a)
target_include_directories(fp4_sm90 PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

file(GLOB sources CONFIGURE_DEPENDS gpu/*.cu gpu/cuda/*.cu)
# A toolkit may be installed without cuSOLVER.
if(NOT TARGET CUDA::cusolver)
  message(STATUS "fp4run: no cuSOLVER, so GPTQ runs on the host")
  list(FILTER sources EXCLUDE REGEX "/(gptq|hessian|solver)\\.cu$")
endif()
add_library(fp4run-cuda MODULE ${sources})
target_compile_definitions(fp4run-cuda PRIVATE $<$<TARGET_EXISTS:CUDA::cusolver>:FP4_HAVE_CUSOLVER>)
target_link_libraries(fp4run-cuda PRIVATE fp4_sm90 fp4_sm90_plan)
set_target_properties(fp4run-cuda PROPERTIES BUILD_RPATH ${CUDAToolkit_LIBRARY_DIR}) # for cuBLAS
target_link_options(fp4run-cuda PRIVATE LINKER:--no-undefined)
add_dependencies(fp4_kernels fp4run-cuda)

include(blackwell/Blackwell.cmake)
