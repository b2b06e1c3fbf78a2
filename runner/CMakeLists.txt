file(GLOB sources CONFIGURE_DEPENDS */*.c)
list(FILTER sources EXCLUDE REGEX "_main.c$")
add_library(fp4_runner STATIC say.c ${sources})
include(report/page/Embed.cmake)
target_link_libraries(fp4_runner PUBLIC fp4_io fp4_layers MPI::MPI_C PkgConfig::libconfig
  PkgConfig::jansson)

add_executable(fp4run main.c)
target_link_libraries(fp4run PRIVATE fp4_runner)

add_executable(fp4run-calibrate measure/calibrate_main.c)
target_link_libraries(fp4run-calibrate PRIVATE fp4_runner)
