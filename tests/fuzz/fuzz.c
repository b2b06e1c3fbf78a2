#include "tests/fuzz/fuzz.h"

#include <stdio.h>
#include <stdlib.h>

#include "io/source.h"
#include "quant/alloc.h"

enum { DATA_BYTES = 4096, MOST_ELEMENTS = 4 * DATA_BYTES };

void fuzz_fail(const char *condition)
{
    fprintf(stderr, "not true: %s\n", condition);
    abort();
}

void fuzz_write(const char *path, const void *data, size_t size)
{
    remove(path); /* some file systems sync a file that is emptied and written again */
    FILE *file = fopen(path, "wb");
    REQUIRE(file && fwrite(data, 1, size, file) == size && fclose(file) == 0);
}

void fuzz_write_safetensors(const char *path, const void *header, size_t size)
{
    const uint64_t length = size;
    char *bytes = fp4_calloc(sizeof length + size + DATA_BYTES, 1);
    char *data = mempcpy(mempcpy(bytes, &length, sizeof length), header, size);
    for (int i = 0; i < DATA_BYTES; i++) data[i] = (char)(i < DATA_BYTES / 2 ? i % 63 + 1 : i);
    fuzz_write(path, bytes, sizeof length + size + DATA_BYTES);
    free(bytes);
}

/* Each buffer has just the room that the interface promises, so that AddressSanitizer sees more. */
static void read_whole(const fp4_tensor *tensor, int64_t count)
{
    const fp4_source *source = tensor->source;
    fp4_error err;
    int64_t *integers = fp4_calloc(count, sizeof *integers);
    fp4_bf16 *values = fp4_calloc(count, sizeof *values);
    float *floats = fp4_calloc(count, sizeof *floats);
    if (tensor->stored == FP4_STORED_INTEGER) {
        source->read_integers(tensor, integers, &err);
    } else {
        source->read(tensor, count / 3, count - count / 3, values + count / 3, &err);
        source->read_fp32(tensor, floats, &err);
        fp4_input_scales scales;
        fp4_examine_weight(tensor, &scales, &err);
        free(scales.column_factors);
    }
    free(floats);
    free(values);
    free(integers);
}

void fuzz_read_tensor(fp4_source *source, const char *name)
{
    for (int integers = 0; integers < 2; integers++) {
        fp4_tensor tensor;
        fp4_error err = {""};
        if (fp4_tensor_find(source, name, integers, &tensor, &err)) {
            REQUIRE(err.text[0]);
        } else {
            REQUIRE(tensor.dims.rank >= 1 && fp4_dims_fit(&tensor.dims));
            const int64_t count = fp4_dims_count(&tensor.dims);
            if (count <= MOST_ELEMENTS) read_whole(&tensor, count);
        }
        free(tensor.name);
    }
}
