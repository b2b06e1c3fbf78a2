cmake_minimum_required(VERSION 3.25)
project(fp4run VERSION 0.1.0 LANGUAGES C DESCRIPTION "Batch runner for 4-bit inference layers")

option(FP4_CUDA "Build the cuda back end if nvcc is found" ON)
option(FP4_TESTS "Build the tests if Criterion is found" ON)
option(FP4_WERROR "Treat warnings as errors" OFF)
option(FP4_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(FP4_FUZZ "Likewise, and for libFuzzer, which needs clang" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(Flags)
include(Dependencies)

# The program finds its back ends beside itself.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# Libraries from modules or an environment are found again without either being loaded.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
include_directories(${PROJECT_SOURCE_DIR})

add_subdirectory(quant)
add_subdirectory(kernels)
add_subdirectory(layers)
add_subdirectory(io)
add_subdirectory(runner)
if(FP4_TESTS AND TARGET PkgConfig::criterion)
  enable_testing()
  add_subdirectory(tests)
  add_custom_target(job-page COMMENT "Writing the tables of docs/job-file.md"
    COMMAND ${CMAKE_COMMAND} -E env FP4RUN_WRITE_MANUAL=1
      $<TARGET_FILE:fp4run-tests> --filter "manual/*"
    DEPENDS fp4run-tests WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} VERBATIM)
endif()
include(Install)
include(Package)
