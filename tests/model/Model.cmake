# The instruction models: kernels for hardware that is not at hand, run on the host.
option(FP4_MODEL "Build the instruction models, which need g++ and Boost.Context" OFF)
if(NOT FP4_MODEL)
  return()
endif()
enable_language(CXX)
find_package(Boost REQUIRED CONFIG COMPONENTS context)
set(FP4_MODEL_CORE ${CMAKE_CURRENT_LIST_DIR}/core)
file(GLOB FP4_PORTABLE_KERNELS CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/gpu/*.cu)

add_library(fp4_model_flags INTERFACE)
target_compile_features(fp4_model_flags INTERFACE cxx_std_20)
target_compile_definitions(fp4_model_flags INTERFACE FP4_MODEL)
target_compile_options(fp4_model_flags INTERFACE -O2 -march=native -ffp-contract=off
  -fno-math-errno -fno-trapping-math -fno-strict-aliasing -fvisibility=hidden -Wall -Wextra
  -Wno-unused-parameter -Wno-missing-field-initializers -Wno-unknown-pragmas)

add_library(fp4_model_core STATIC
  ${FP4_MODEL_CORE}/language.cc ${FP4_MODEL_CORE}/memory.cc ${FP4_MODEL_CORE}/scheduler.cc)
target_link_libraries(fp4_model_core PUBLIC fp4_model_flags Boost::context)

# An object library of kernel sources, whose every load and store the core sees.
function(fp4_model_kernels name)
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
  add_library(${name} OBJECT ${ARGN})
  target_link_libraries(${name} PUBLIC fp4_model_core)
  target_compile_options(${name} PRIVATE -fsanitize=thread,alignment
    --param=tsan-instrument-func-entry-exit=0)
endfunction()

# fp4_model_cuda and fp4_model_hip: a vendor's stand-in runtime, and the conformance test.
foreach(vendor cuda hip)
  add_library(fp4_model_${vendor} STATIC EXCLUDE_FROM_ALL
    ${FP4_MODEL_CORE}/runtime.cc ${FP4_MODEL_CORE}/streams.cc ${FP4_MODEL_CORE}/conformance.cc)
  target_include_directories(fp4_model_${vendor} BEFORE PUBLIC ${FP4_MODEL_CORE}/${vendor})
  target_link_libraries(fp4_model_${vendor} PUBLIC fp4_model_core fp4_kernels)
endforeach()
target_compile_definitions(fp4_model_hip PUBLIC __HIP__)

fp4_model_kernels(fp4_model_test_kernels ${FP4_MODEL_CORE}/test_kernels.cu)
add_executable(fp4run-model-tests ${FP4_MODEL_CORE}/core_test.cc)
target_link_libraries(fp4run-model-tests PRIVATE fp4_model_test_kernels PkgConfig::criterion)

include(${CMAKE_CURRENT_LIST_DIR}/gfx950/Model.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/sm90/Model.cmake)
