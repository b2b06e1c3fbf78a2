/* A safetensors header, and every tensor and quantized weight that it claims. */
#include <stdlib.h>

#include "io/checkpoint/parts.h"
#include "quant/alloc.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fp4_source *source;
    fp4_error err;
    fuzz_write_safetensors("model.safetensors", data, size);
    if (fp4_checkpoint_source("model.safetensors", &source, &err)) return 0;
    const fp4_checkpoint *checkpoint = fp4_checkpoint_of(source);
    for (int i = 0; i < checkpoint->count; i++) {
        const char *name = checkpoint->entries[i].tensor->name;
        char *weight = fp4_text("%.*s", fp4_weight_name_length(name), name);
        fuzz_read_tensor(source, name);
        if (strcmp(weight, name) != 0) fuzz_read_tensor(source, weight);
        free(weight);
    }
    fuzz_read_tensor(source, "(a|b).weight");
    source->close(source);
    return 0;
}
