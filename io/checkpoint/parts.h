/* Weights that a checkpoint holds already quantized, each as two or three tensors. */
#ifndef FP4_IO_CHECKPOINT_PARTS_H
#define FP4_IO_CHECKPOINT_PARTS_H

#include "io/checkpoint/checkpoint.h"

enum { FP4_MAX_PARTS = 3 };

typedef struct {
    const fp4_checkpoint_entry
        *values; /* the codes, or a plain tensor; NULL if the name is unknown */
    const fp4_checkpoint_entry *scales, *tensor_scale; /* NULL where there are none */
    const struct fp4_packing *packing;                 /* NULL for a plain tensor */
} fp4_weight_parts;

/* Finds the stored tensors that make up the weight, or the plain tensor, called `name`. */
fp4_weight_parts fp4_parts_find(const fp4_checkpoint *checkpoint, const char *name);

/* The length of a stored tensor's name without a suffix that marks codes, such as "_packed". */
int fp4_weight_name_length(const char *stored_name);

/* Checks a quantized weight's types and shapes, and gives the tensor its `stored` and `dims`. */
fp4_status fp4_parts_examine(const fp4_weight_parts *parts, fp4_tensor *tensor, fp4_error *err);

/* These implement a source's read() and read_quantized(), after fp4_parts_examine(). */
fp4_status fp4_parts_read(const fp4_weight_parts *parts, const fp4_tensor *tensor, int64_t first,
                          int64_t count, fp4_bf16 *out, fp4_error *err);
fp4_status fp4_parts_read_quantized(const fp4_weight_parts *parts, const fp4_tensor *tensor,
                                    uint8_t *codes, uint8_t *scales, float *tensor_scales,
                                    fp4_error *err);

#endif
