# The Blackwell rows of the cuda back end.
set(FP4_CUTLASS "" CACHE PATH "A folder with CUTLASS 4's include/, to build the cutlass rows")
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.9)
  if(FP4_CUTLASS)
    message(FATAL_ERROR "FP4_CUTLASS needs CUDA 12.9 or later; unset it, or use a newer nvcc")
  endif()
  message(STATUS "fp4run Blackwell kernels: none (they need CUDA 12.9 or later)")
  return()
endif()

# A family's machine code runs on all its chips: 100 on sm_100 and sm_103, 120 on sm_120 and sm_121.
function(fp4_blackwell_objects name families)
  add_library(${name} OBJECT ${ARGN})
  set_target_properties(${name} PROPERTIES CUDA_ARCHITECTURES OFF)
  list(TRANSFORM families REPLACE .+ "-gencode=arch=compute_\\0f,code=sm_\\0f")
  target_compile_options(${name} PRIVATE ${families} -Xptxas=--warn-on-spills)
  target_include_directories(${name} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}) # for sm90's wrappers
  target_link_libraries(fp4run-cuda PRIVATE ${name})
endfunction()

set(with_tensor_memory 100)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 13.0)
  list(APPEND with_tensor_memory 110)
endif()
fp4_blackwell_objects(fp4_blackwell "${with_tensor_memory};120" blackwell/pack.cu)
fp4_blackwell_objects(fp4_sm100 "${with_tensor_memory}"
  sm100/gemm.cu sm100/libraries/cublaslt.cu sm100/libraries/quantize.cu)
fp4_blackwell_objects(fp4_sm120 120 sm120/gemm.cu)
target_link_libraries(fp4run-cuda PRIVATE fp4_blackwell_plan)
set_property(SOURCE gpu/cuda/table.cu APPEND PROPERTY COMPILE_DEFINITIONS FP4_HAVE_BLACKWELL)

if(NOT FP4_CUTLASS)
  message(STATUS "fp4run Blackwell kernels: sm100, sm120, cublaslt "
    "(cutlass needs -DFP4_CUTLASS=FOLDER)")
  return()
endif()
if(NOT EXISTS ${FP4_CUTLASS}/include/cutlass/detail/sm100_blockscaled_layout.hpp)
  message(FATAL_ERROR "FP4_CUTLASS: ${FP4_CUTLASS} has no include/cutlass of version 4; "
    "give the absolute path of a CUTLASS checkout or conda prefix")
endif()

# A file needs several gigabytes, so Ninja is told to compile one at a time.
set_property(GLOBAL APPEND PROPERTY JOB_POOLS fp4_cutlass=1)
file(GLOB sources CONFIGURE_DEPENDS sm100/libraries/cutlass/*.cu)
fp4_blackwell_objects(fp4_cutlass 100 ${sources})
set_target_properties(fp4_cutlass PROPERTIES JOB_POOL_COMPILE fp4_cutlass)
target_compile_options(fp4_cutlass PRIVATE --expt-relaxed-constexpr)
target_compile_definitions(fp4_cutlass PRIVATE CUTLASS_ENABLE_GDC_FOR_SM100)
target_include_directories(fp4_cutlass SYSTEM PRIVATE ${FP4_CUTLASS}/include)
set_property(SOURCE gpu/cuda/table.cu APPEND PROPERTY COMPILE_DEFINITIONS FP4_HAVE_CUTLASS)
message(STATUS "fp4run Blackwell kernels: sm100, sm120, cublaslt, cutlass")
