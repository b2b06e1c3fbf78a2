set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${FP4_WERROR})

# Quantized bytes are the same everywhere only if no compiler fuses a multiply with an add.
# Nothing reads floating-point exception flags, and saying so lets loops with selects vectorize.
set(c_flags -ffp-contract=off -fno-trapping-math -fno-math-errno -D_GNU_SOURCE
  -Wall -Wextra -Wpedantic -Wshadow -Wstrict-prototypes -Wvla -Wno-unused-parameter
  -Wno-missing-field-initializers)
if(CMAKE_C_COMPILER_ID MATCHES Clang)
  list(APPEND c_flags -Wno-pass-failed) # `omp simd` is a wish, which sanitizers cannot grant
endif()
set(cuda_flags -fmad=false
  -Xcompiler=-Wall,-Wextra,-Wno-unused-parameter,-Wno-missing-field-initializers)
add_compile_options("$<$<COMPILE_LANGUAGE:C>:${c_flags}>"
  "$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>")

if(FP4_FUZZ)
  add_compile_options($<$<COMPILE_LANGUAGE:C>:-fsanitize=fuzzer-no-link>)
endif()
if(FP4_SANITIZE OR FP4_FUZZ)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  if(CMAKE_C_COMPILER_ID MATCHES Clang)
    # Unlike gcc's, this check also faults NULL + 0, which is the end of every empty array here.
    list(APPEND sanitizers -fno-sanitize=pointer-overflow)
  endif()
  add_compile_options("$<$<COMPILE_LANGUAGE:C>:${sanitizers};-g;-O1>")
  add_link_options(${sanitizers})
endif()
