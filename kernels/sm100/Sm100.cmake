# The Blackwell rows of the cuda back end.
set(FP4_CUTLASS "" CACHE PATH "A folder with CUTLASS 4's include/, to build the cutlass rows")
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.9)
  if(FP4_CUTLASS)
    message(FATAL_ERROR "FP4_CUTLASS needs CUDA 12.9 or later; unset it, or use a newer nvcc")
  endif()
  message(STATUS "fp4run Blackwell kernels: none (they need CUDA 12.9 or later)")
  return()
endif()

# They share sm90's wrappers, whose header needs the generated one.
add_library(fp4_sm100 OBJECT sm100/cublaslt.cu sm100/gemm.cu sm100/quantize.cu)
set_target_properties(fp4_sm100 PROPERTIES CUDA_ARCHITECTURES OFF)
target_compile_options(fp4_sm100 PRIVATE -gencode=arch=compute_100a,code=sm_100a
  -gencode=arch=compute_103a,code=sm_103a -Xptxas=--warn-on-spills)
target_include_directories(fp4_sm100 PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(fp4run-cuda PRIVATE fp4_sm100 fp4_sm100_plan)
set_property(SOURCE gpu/cuda/table.cu APPEND PROPERTY COMPILE_DEFINITIONS FP4_HAVE_SM100)

if(NOT FP4_CUTLASS)
  message(STATUS "fp4run Blackwell kernels: sm100, cublaslt (cutlass needs -DFP4_CUTLASS=FOLDER)")
  return()
endif()
if(NOT EXISTS ${FP4_CUTLASS}/include/cutlass/detail/sm100_blockscaled_layout.hpp)
  message(FATAL_ERROR "FP4_CUTLASS: ${FP4_CUTLASS} has no include/cutlass of version 4; "
    "give the absolute path of a CUTLASS checkout or conda prefix")
endif()

# The family's code runs on sm_100 and sm_103, so each kernel is compiled once. A file needs
# several gigabytes, so Ninja is told to compile one at a time.
set_property(GLOBAL APPEND PROPERTY JOB_POOLS fp4_cutlass=1)
add_library(fp4_cutlass OBJECT sm100/cutlass/mxfp4.cu sm100/cutlass/nvfp4.cu
  sm100/cutlass/kernels.cu)
set_target_properties(fp4_cutlass PROPERTIES CUDA_ARCHITECTURES OFF JOB_POOL_COMPILE fp4_cutlass)
target_compile_options(fp4_cutlass PRIVATE -gencode=arch=compute_100f,code=sm_100f
  --expt-relaxed-constexpr -Xptxas=--warn-on-spills)
target_compile_definitions(fp4_cutlass PRIVATE CUTLASS_ENABLE_GDC_FOR_SM100)
target_include_directories(fp4_cutlass SYSTEM PRIVATE ${FP4_CUTLASS}/include)
target_link_libraries(fp4run-cuda PRIVATE fp4_cutlass)
set_property(SOURCE gpu/cuda/table.cu APPEND PROPERTY COMPILE_DEFINITIONS FP4_HAVE_CUTLASS)
message(STATUS "fp4run Blackwell kernels: sm100, cublaslt, cutlass")
