# The runner links the same code statically, since it also looks inside.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(fp4_layers STATIC ${sources})
target_link_libraries(fp4_layers PUBLIC fp4_kernels)

add_library(libfp4run SHARED $<TARGET_OBJECTS:fp4_layers>)
target_link_libraries(libfp4run PRIVATE fp4_kernels)
target_link_options(libfp4run PRIVATE LINKER:--as-needed)
target_include_directories(libfp4run INTERFACE
  $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include> $<INSTALL_INTERFACE:include>)
set_target_properties(libfp4run PROPERTIES OUTPUT_NAME fp4run EXPORT_NAME fp4run
  VERSION ${PROJECT_VERSION} SOVERSION 0 LINKER_LANGUAGE C)

# Users get one header, with the types that all folders share written into it.
set(parts ${CMAKE_CURRENT_SOURCE_DIR}/fp4run.h ${PROJECT_SOURCE_DIR}/quant/types.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${parts})
file(READ fp4run.h header)
file(READ ../quant/types.h types)
string(REGEX REPLACE "^.*#define FP4_QUANT_TYPES_H\n\n(.*)\n\n#endif\n$" "\\1" types "${types}")
string(REPLACE "#include \"quant/types.h\"" "${types}" header "${header}")
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/include/fp4run.h CONTENT "${header}" @ONLY)
