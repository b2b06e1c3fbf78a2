# A libFuzzer program for each parser; see `run`. Without FP4_FUZZ they are there for the linter.
foreach(parser job template tensor_name safetensors rows)
  set(target fuzz-${parser})
  add_executable(${target} EXCLUDE_FROM_ALL fuzz/${parser}.c fuzz/fuzz.c)
  target_link_libraries(${target} PRIVATE fp4_runner)
  target_link_options(${target} PRIVATE -fsanitize=fuzzer)
endforeach()
