file(GLOB sources CONFIGURE_DEPENDS *.c check/*.c)
add_library(fp4_kernels STATIC ${sources})
target_link_libraries(fp4_kernels PUBLIC fp4_quant Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(fp4_kernels PUBLIC FP4_VERSION="${PROJECT_VERSION}")

add_executable(fp4run-trial check/trial/main.c)
target_link_libraries(fp4run-trial PRIVATE fp4_kernels)

file(GLOB sources CONFIGURE_DEPENDS cpu/*.c)
add_library(fp4run-cpu MODULE ${sources})
target_link_libraries(fp4run-cpu PRIVATE fp4_quant PkgConfig::openblas)
add_dependencies(fp4_kernels fp4run-cpu)

# Plain C, and built everywhere, so that they are tested everywhere.
file(GLOB sources CONFIGURE_DEPENDS sm90/*.c)
add_library(fp4_sm90_plan STATIC ${sources})
target_link_libraries(fp4_sm90_plan PUBLIC fp4_quant)
add_library(fp4_blackwell_plan STATIC blackwell/plan.c sm100/libraries/layout.c)
target_link_libraries(fp4_blackwell_plan PUBLIC fp4_quant)

if(FP4_HAVE_CUDA)
  include(Cuda.cmake)
endif()
include(Hip.cmake OPTIONAL)
