# A tree that can be moved: the program and the library find the back ends from their own place.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(modules_folder lib/fp4run) # as kernels/modules.c has it, so never lib64
set(data_folder ${CMAKE_INSTALL_DATADIR}/fp4run)

install(TARGETS fp4run DESTINATION bin)
install(PROGRAMS scripts/tryout.py RENAME fp4run-try DESTINATION bin)
foreach(target fp4run-cpu fp4run-cuda fp4run-hip fp4run-trial)
  if(NOT TARGET ${target})
    continue()
  endif()
  # Libraries that a back end opens as it runs, such as cuBLAS, stay where the build found them.
  get_target_property(folders ${target} BUILD_RPATH)
  if(folders)
    set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH ${folders})
  endif()
  install(TARGETS ${target} DESTINATION ${modules_folder})
endforeach()

install(TARGETS libfp4run EXPORT fp4run DESTINATION lib)
install(FILES ${PROJECT_BINARY_DIR}/include/fp4run.h DESTINATION include)
configure_file(packaging/fp4run.pc.in fp4run.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/fp4run.pc DESTINATION lib/pkgconfig)
install(EXPORT fp4run NAMESPACE fp4run:: FILE fp4run-config.cmake DESTINATION lib/cmake/fp4run)
write_basic_package_version_file(fp4run-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/fp4run-config-version.cmake DESTINATION lib/cmake/fp4run)
install(DIRECTORY layers/example DESTINATION ${data_folder})

set(page_sources packaging/write-manual-page packaging/fp4run.1.in)
list(TRANSFORM page_sources PREPEND ${PROJECT_SOURCE_DIR}/)
add_custom_command(OUTPUT fp4run.1
  COMMAND ${page_sources} $<TARGET_FILE:fp4run> fp4run.1
  DEPENDS fp4run ${page_sources} VERBATIM)
add_custom_target(manual-page ALL DEPENDS fp4run.1)
install(FILES ${PROJECT_BINARY_DIR}/fp4run.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES packaging/completion.bash RENAME fp4run
  DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)

install(DIRECTORY configs DESTINATION ${data_folder} FILES_MATCHING PATTERN *.cfg)
install(DIRECTORY slurm DESTINATION ${data_folder} USE_SOURCE_PERMISSIONS)
install(PROGRAMS scripts/capture.py scripts/demo scripts/perplexity.py
  DESTINATION ${data_folder}/scripts)
install(DIRECTORY python DESTINATION ${data_folder} FILES_MATCHING PATTERN *.py
  PATTERN __pycache__ EXCLUDE) # which capture.py imports
install(FILES README.md DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DOCDIR})
