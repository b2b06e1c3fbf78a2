file(GLOB sources CONFIGURE_DEPENDS */*.c)
add_library(fp4_runner STATIC say.c ${sources})
include(report/page/Embed.cmake)
target_compile_definitions(fp4_runner PUBLIC FP4_VERSION="${PROJECT_VERSION}")
target_link_libraries(fp4_runner PUBLIC fp4_io fp4_kernels MPI::MPI_C PkgConfig::libconfig
  PkgConfig::jansson)

add_executable(fp4run main.c)
target_link_libraries(fp4run PRIVATE fp4_runner)
