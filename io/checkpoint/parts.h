/* The parts in which a checkpoint holds a tensor: one if it is plain, and two or three if it is
 * quantized already. */
#ifndef FP4_IO_CHECKPOINT_PARTS_H
#define FP4_IO_CHECKPOINT_PARTS_H

#include "io/checkpoint/checkpoint.h"

enum { FP4_MAX_PARTS = 3 };

typedef struct {
    const fp4_checkpoint *checkpoint;
    /* The codes, or a plain tensor; NULL if the name is unknown. */
    const fp4_checkpoint_entry *values;
    const fp4_checkpoint_entry *scales, *tensor_scale; /* NULL where there are none */
    const struct fp4_packing *packing;                 /* NULL for a plain tensor */
} fp4_weight_parts;

/* Finds the stored tensors that make up the weight, or the plain tensor, called `name`. */
fp4_weight_parts fp4_parts_find(const fp4_checkpoint *checkpoint, const char *name);

/* The length of a stored tensor's name without a suffix that marks codes, such as "_packed". */
int fp4_weight_name_length(const char *stored_name);

/* Checks the parts' types and shapes, and gives the tensor its `stored` and `dims`. */
fp4_status fp4_parts_examine(const fp4_weight_parts *parts, fp4_tensor *tensor, fp4_error *err);

/* How many [N, K] matrices an examined weight has. */
int64_t fp4_matrices_in(const fp4_tensor *tensor);

/* These implement a source's read() and read_quantized(), after fp4_parts_examine(). */
fp4_status fp4_parts_read(const fp4_weight_parts *parts, const fp4_tensor *tensor, int64_t first,
                          int64_t count, fp4_bf16 *out, fp4_error *err);
fp4_status fp4_parts_read_quantized(const fp4_weight_parts *parts, const fp4_tensor *tensor,
                                    int64_t matrix, uint8_t *codes, uint8_t *scales,
                                    float *tensor_scales, fp4_error *err);

/* Reads the factor of a weight that is a single matrix. It is 1 for MXFP4. */
fp4_status fp4_parts_read_tensor_scale(const fp4_weight_parts *parts, float *scale, fp4_error *err);

/* --- FP8: E4M3 codes, with a scale for the whole tensor, for each row, or for each block. These
 * are what fp4_parts_examine() and fp4_parts_read() do for such a weight. */

fp4_status fp4_fp8_examine(const fp4_weight_parts *parts, fp4_tensor *tensor, fp4_error *err);
fp4_status fp4_fp8_read(const fp4_weight_parts *parts, const fp4_tensor *tensor, int64_t first,
                        int64_t count, fp4_bf16 *out, fp4_error *err);

/* --- All else that stands beside a weight. */

/* Implements fp4_examine_weight() for a weight that is not joined from several. */
fp4_status fp4_examine_companions(const fp4_weight_parts *parts, const fp4_tensor *weight,
                                  fp4_input_scales *scales, fp4_error *err);

typedef struct {
    const fp4_checkpoint_entry **entries; /* the caller frees the list */
    int count;
    int shared; /* how many characters their names share */
} fp4_companions;

/* Lists MODULE.* for a weight called MODULE.weight, and otherwise NAME.* and NAME_*. The weight's
 * own parts may be among them. */
fp4_companions fp4_companions_of(const fp4_checkpoint *checkpoint, const char *weight);

#endif
