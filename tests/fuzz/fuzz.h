/* What the fuzzers share. Each works in the folder that it is started in. */
#ifndef FP4_TESTS_FUZZ_FUZZ_H
#define FP4_TESTS_FUZZ_FUZZ_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(#condition))

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

void fuzz_fail(const char *condition) __attribute__((noreturn));

void fuzz_write(const char *path, const void *data, size_t size);

/* A safetensors file with that header, and 4 KiB of data. */
void fuzz_write_safetensors(const char *path, const void *header, size_t size);

/* Looks the tensor up as floats and as integers, and reads it in every way if it is small. */
struct fp4_source;
void fuzz_read_tensor(struct fp4_source *source, const char *name);

#endif
