add_library(fp4_kernels STATIC conversion.c device.c operand.c pool.c product.c roofline.c
  timing.c
  check/case.c check/conformance.c check/judge.c check/small_tier.c check/spot.c)
target_link_libraries(fp4_kernels PUBLIC fp4_quant ${CMAKE_DL_LIBS})

add_library(fp4run-cpu MODULE cpu/backend.c cpu/baseline.c cpu/convert.c cpu/gemm.c
  cpu/quantize.c)
target_link_libraries(fp4run-cpu PRIVATE fp4_quant PkgConfig::openblas)
add_dependencies(fp4_kernels fp4run-cpu)

# Plain C, and built everywhere, so that it is tested everywhere.
add_library(fp4_sm90_plan STATIC sm90/cost.c sm90/plan.c sm90/tiles.c sm90/tiling.c)
target_link_libraries(fp4_sm90_plan PUBLIC fp4_quant)

add_executable(fp4run-calibrate sm90/calibrate.c)
target_link_libraries(fp4run-calibrate PRIVATE fp4_kernels)

if(NOT FP4_HAVE_CUDA)
  return()
endif()

include(WgmmaShapes)
fp4_write_wgmma_shapes(${CMAKE_CURRENT_BINARY_DIR}/wgmma_shapes.h 160)
add_library(fp4_sm90 OBJECT sm90/mxfp4.cu sm90/mxfp4_bf16.cu sm90/nvfp4.cu sm90/pack.cu)
set_target_properties(fp4_sm90 PROPERTIES CUDA_ARCHITECTURES OFF
  CUDA_COMPILER_LAUNCHER ${PROJECT_SOURCE_DIR}/cmake/refuse-serialized-wgmma)
target_compile_options(fp4_sm90 PRIVATE -gencode=arch=compute_90a,code=sm_90a)
target_include_directories(fp4_sm90 PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

add_library(fp4run-cuda MODULE gpu/backend.cu gpu/cublas.cu gpu/convert.cu gpu/gemm.cu
  gpu/map.cu gpu/measure.cu gpu/quantize.cu gpu/timer.cu)
target_compile_definitions(fp4run-cuda PRIVATE FP4_HAVE_SM90)
target_link_libraries(fp4run-cuda PRIVATE fp4_sm90 fp4_sm90_plan)
set_target_properties(fp4run-cuda PROPERTIES BUILD_RPATH ${CUDAToolkit_LIBRARY_DIR}) # for cuBLAS
add_dependencies(fp4_kernels fp4run-cuda)
