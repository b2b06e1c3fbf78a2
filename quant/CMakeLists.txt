add_library(fp4_quant STATIC alloc.c error.c gptq.c random.c recipe.c reference.c)
target_link_libraries(fp4_quant PUBLIC m Threads::Threads OpenMP::OpenMP_C PkgConfig::xxhash)
