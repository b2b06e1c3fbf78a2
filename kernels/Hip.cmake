# The hip back end, if there is a ROCm: under ROCM_PATH, round the hipconfig on the PATH, or in
# /opt/rocm. CMAKE_HIP_COMPILER and CMAKE_HIP_ARCHITECTURES overrule what is found.
option(FP4_HIP "Build the hip back end if ROCm is found" ON)

# Plain C, and built everywhere, so that it is tested everywhere.
add_library(fp4_gfx950_plan STATIC gfx950/plan.c)
target_link_libraries(fp4_gfx950_plan PUBLIC fp4_quant)

if(FP4_HIP AND NOT CMAKE_HIP_COMPILER)
  find_program(FP4_HIPCONFIG hipconfig)
  cmake_path(GET FP4_HIPCONFIG PARENT_PATH rocm_programs)
  find_path(FP4_ROCM include/hip/hip_runtime.h
    PATHS ENV ROCM_PATH ${rocm_programs}/.. /opt/rocm NO_DEFAULT_PATH)
  if(FP4_ROCM)
    # Debian keeps its clang elsewhere.
    execute_process(COMMAND ${FP4_ROCM}/bin/hipconfig --hipclangpath
      OUTPUT_VARIABLE clang_programs OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    find_program(CMAKE_HIP_COMPILER clang++
      PATHS ${FP4_ROCM}/llvm/bin ${FP4_ROCM}/lib/llvm/bin ${clang_programs} NO_DEFAULT_PATH)
    set(CMAKE_HIP_COMPILER_ROCM_ROOT ${FP4_ROCM} CACHE PATH "The ROCm that is built against")
  endif()
endif()
if(NOT FP4_HIP OR NOT CMAKE_HIP_COMPILER OR FP4_SANITIZE)
  message(STATUS "fp4run back end hip: no (it needs ROCm in ROCM_PATH or /opt/rocm, "
    "FP4_HIP=ON, and FP4_SANITIZE=OFF)")
  return()
endif()

# Those that the compiler can build, and not this machine's own, since it may be a login node.
# enable_language() would end the whole configuration over a ROCm that cannot compile.
if(NOT CMAKE_HIP_ARCHITECTURES)
  separate_arguments(hip_flags UNIX_COMMAND "${CMAKE_HIP_FLAGS}")
  foreach(target gfx90a gfx942 gfx950)
    execute_process(COMMAND ${CMAKE_HIP_COMPILER} -x hip -std=c++20 --offload-arch=${target}
      --cuda-device-only -fsyntax-only ${hip_flags} -I${PROJECT_SOURCE_DIR} gfx950/pack.cu
      WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
      RESULT_VARIABLE refused OUTPUT_QUIET ERROR_VARIABLE complaint)
    if(refused)
      string(REGEX MATCH "error: [^\n]*" complaint "${complaint}")
      message(STATUS "fp4run back end hip: not for ${target} (${complaint})")
    else()
      list(APPEND CMAKE_HIP_ARCHITECTURES ${target})
    endif()
  endforeach()
  if(NOT CMAKE_HIP_ARCHITECTURES)
    return()
  endif()
endif()
enable_language(HIP)
message(STATUS "fp4run back end hip: for ${CMAKE_HIP_ARCHITECTURES}")

file(GLOB sources CONFIGURE_DEPENDS gpu/*.cu gfx950/*.cu)
file(GLOB host_sources CONFIGURE_DEPENDS gpu/hip/*.cc gfx950/*.cc gpu/backend.cu gpu/timer.cu)

# A source has one language in each folder of the build, and in this one gpu/*.cu are CUDA.
add_subdirectory(gpu/hip)
add_dependencies(fp4_kernels fp4run-hip)
