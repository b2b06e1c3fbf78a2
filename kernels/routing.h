/* The first and the last step of a layer whose groups are chosen on the device. The rules are
 * written once here, for C, CUDA and HIP. Pointers are to device memory. */
#ifndef FP4_KERNELS_ROUTING_H
#define FP4_KERNELS_ROUTING_H

#include "kernels/problem.h"

/* Fills a row map, from group sizes or from each token's expert ids. An expert's rows keep the
 * order of their slots, so that a run repeats bit for bit. Rows that the map has no room for are
 * left out, and raise a flag. */
typedef struct {
    int group_count;
    const int32_t *sizes; /* NULL if there are ids */
    const void *ids;      /* one for each slot */
    bool ids_are_int64;
    fp4_row_map rows;
    uint32_t *flags; /* may be NULL */
} fp4_router;

FP4_HOST_DEVICE int64_t fp4_expert_id(const fp4_router *router, int64_t slot)
{
    return router->ids_are_int64 ? ((const int64_t *)router->ids)[slot]
                                 : ((const int32_t *)router->ids)[slot];
}

FP4_HOST_DEVICE bool fp4_is_expert(const fp4_router *router, int64_t id)
{
    return id >= 0 && id < router->group_count;
}

/* Adds up each token's rows, in the order of its slots. */
typedef struct {
    int64_t tokens, columns;
    int top_k;
    const int32_t *slot_rows;
    const void *weights; /* one for each slot; NULL if all are 1 */
    fp4_type weight_type;
    const void *rows; /* fp32 [..][columns] */
    bool rows_are_bf16;
    void *output;
    int64_t output_stride;
    fp4_type output_type;
} fp4_combiner;

FP4_HOST_DEVICE float fp4_slot_weight(const fp4_combiner *combiner, int64_t slot)
{
    return combiner->weights ? fp4_load(combiner->weights, slot, combiner->weight_type) : 1;
}

FP4_HOST_DEVICE void fp4_combine_at(const fp4_combiner *combiner, int64_t token, int64_t column)
{
    float sum = 0;
    for (int64_t slot = token * combiner->top_k; slot < (token + 1) * combiner->top_k; slot++) {
        const int64_t row = combiner->slot_rows[slot];
        if (row >= 0)
            sum += fp4_slot_weight(combiner, slot) *
                   fp4_load(combiner->rows, row * combiner->columns + column,
                            combiner->rows_are_bf16 ? FP4_BF16 : FP4_FP32);
    }
    fp4_store(combiner->output, token * combiner->output_stride + column, combiner->output_type,
              sum);
}

#endif
