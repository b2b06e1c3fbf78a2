file(GLOB sources CONFIGURE_DEPENDS unit/*.c)
add_executable(fp4run-tests ${sources})
target_link_libraries(fp4run-tests PRIVATE fp4_runner PkgConfig::criterion)
add_test(NAME unit COMMAND fp4run-tests --jobs 1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})

# So that the compiler's warnings and the linter see it.
add_executable(library-example ../layers/example/linear.c)
target_link_libraries(library-example PRIVATE libfp4run)

# What the job tests in jobs/ inject faults with.
add_library(fake-gpu MODULE support/fake_gpu.c)
target_link_libraries(fake-gpu PRIVATE fp4_quant ${CMAKE_DL_LIBS})
add_library(untried-gpu MODULE support/untried_gpu.c)
target_link_libraries(untried-gpu PRIVATE fp4_kernels)
add_library(faulty-disk MODULE support/faulty_disk.c)
target_link_libraries(faulty-disk PRIVATE ${CMAKE_DL_LIBS})
add_library(slow-blas MODULE support/slow_blas.c)
add_library(failing-lapack MODULE support/failing_lapack.c)
add_executable(library-user support/library_user.c)
target_link_libraries(library-user PRIVATE libfp4run)
set_target_properties(library-user PROPERTIES BUILD_RPATH_USE_ORIGIN ON) # a build may be moved

include(model/Model.cmake OPTIONAL)
include(model/sm100/Model.cmake OPTIONAL)
include(emulated/Emulated.cmake OPTIONAL)
include(fuzz/Fuzz.cmake OPTIONAL)
