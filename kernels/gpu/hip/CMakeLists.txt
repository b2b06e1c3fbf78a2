# Added by ../../Hip.cmake, which has found the sources.
set_source_files_properties(${sources} ${host_sources} PROPERTIES LANGUAGE HIP)
set_source_files_properties(${host_sources} PROPERTIES COMPILE_OPTIONS --cuda-host-only)

add_library(fp4run-hip MODULE ${sources} ${host_sources})
target_link_libraries(fp4run-hip PRIVATE fp4_gfx950_plan ${CMAKE_DL_LIBS})
set_target_properties(fp4run-hip PROPERTIES HIP_STANDARD 20 HIP_VISIBILITY_PRESET hidden)
list(JOIN CMAKE_HIP_ARCHITECTURES "," targets)
set_source_files_properties(device.cc PROPERTIES COMPILE_DEFINITIONS FP4_HIP_TARGETS="${targets}")
target_compile_options(fp4run-hip PRIVATE -ffp-contract=off
  -Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers)
