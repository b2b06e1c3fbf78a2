add_executable(fp4run-tests unit/conformance_test.c unit/judge_test.c unit/manual_test.c
  unit/number_test.c unit/recipe_test.c unit/runner_test.c unit/seat_test.c unit/sm90_plan_test.c)
target_link_libraries(fp4run-tests PRIVATE fp4_runner fp4_sm90_plan PkgConfig::criterion)
add_test(NAME unit COMMAND fp4run-tests --jobs 1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})

# What the job tests in jobs/ inject faults with.
add_library(fake-gpu MODULE support/fake_gpu.c)
target_link_libraries(fake-gpu PRIVATE fp4_quant ${CMAKE_DL_LIBS})
add_library(faulty-disk MODULE support/faulty_disk.c)
