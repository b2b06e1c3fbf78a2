/* A layer: its GEMMs, and where everything is in its workspace. */
#ifndef FP4_LAYERS_LAYER_H
#define FP4_LAYERS_LAYER_H

#include "layers/exchange.h"

typedef struct {
    fp4_gemm gemm;
    fp4_packed_weights weights; /* as its kernel reads them */
    int64_t workspace_at;
} fp4_layer_gemm;

struct fp4_layer {
    const fp4_context *context;
    fp4_grouping grouping;
    int top_k; /* 1 without that grouping */
    int64_t max_tokens;
    fp4_type output_type;
    int gemm_count;
    fp4_layer_gemm gemms[2];
    fp4_row_map fixed_rows;      /* if the groups' rows are known, and tokens are not routed */
    fp4_exchange_plan *exchange; /* NULL on one rank */
    fp4_pool pool;

    int64_t offsets_at, row_maps_at[3], middle_at, rows_at, workspace_bytes;
};

static inline bool fp4_has_fixed_sizes(const fp4_layer *layer)
{
    return layer->gemms->gemm.problem.sizes_fixed;
}

/* Of the input and of the output, or of their first matrices. */
static inline int64_t fp4_layer_k(const fp4_layer *layer)
{
    return layer->gemms->gemm.problem.inputs.first.k;
}

static inline int64_t fp4_layer_n(const fp4_layer *layer)
{
    return layer->gemms[layer->gemm_count - 1].gemm.problem.groups->n;
}

static inline int64_t fp4_output_stride_of(const fp4_layer *layer, const fp4_layer_args *args)
{
    return args->output_stride ? args->output_stride : fp4_layer_n(layer);
}

static inline uint8_t *fp4_aligned_workspace(void *workspace)
{
    return (uint8_t *)workspace + -(uintptr_t)workspace % FP4_ALIGNMENT;
}

/* These say what is wrong with the arguments of the two calls. */
fp4_status fp4_check_layer_desc(const fp4_context *context, const fp4_layer_desc *desc,
                                fp4_error *err);
fp4_status fp4_check_layer_args(const fp4_layer *layer, const fp4_layer_args *args,
                                const void *workspace, fp4_error *err);

#endif
