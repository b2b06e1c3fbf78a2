/* A made-up problem with its data, on the host and on a device. */
#ifndef FP4_KERNELS_CHECK_CASE_H
#define FP4_KERNELS_CHECK_CASE_H

#include "kernels/gemm.h"

typedef enum {
    FP4_DATA_GAUSSIAN,
    FP4_DATA_ALL_CODES,    /* every code, -0 too, under a different scale in every block */
    FP4_DATA_OUTLIERS,     /* one input channel in 61 is 2^spread times larger */
    FP4_DATA_ONE_OUTLIER,  /* the first alone is, which all later terms of a sum then lie below */
    FP4_DATA_ZERO_BLOCKS,  /* and zero rows */
    FP4_DATA_SPREAD,       /* each block is 2^0 to 2^-spread times as large */
    FP4_DATA_ROWS_APART,   /* likewise each row */
    FP4_DATA_TENSORS_APART /* inputs times 2^spread, and weights divided by it */
} fp4_data;

typedef struct {
    int64_t m, n, k;
} fp4_shape;

typedef struct {
    char name[64];
    int group_count;
    const fp4_shape *shapes;
    bool dual;
    bool shared_input; /* the groups, which then have one K, are rows of one input */
    int top_k;         /* if not 0, tokens of that input are routed to the groups */
    bool biases;
    fp4_activation activation;
    fp4_type output_type;
    fp4_data data;
    int spread;
    bool positive; /* sums of one sign grow, so any truncation shows */
    uint64_t seed;
} fp4_case;

/* Sets a case's groups, as in FP4_SHAPES({m, n, k}, {m, n, k}). */
#define FP4_SHAPES(...)                                                                            \
    .shapes = (const fp4_shape[]){__VA_ARGS__},                                                    \
    .group_count = sizeof((const fp4_shape[]){__VA_ARGS__}) / sizeof(fp4_shape)

typedef struct {
    fp4_operand operand; /* on the device */
    fp4_bf16 **host;     /* a copy of each matrix */
} fp4_case_operand;

typedef struct {
    fp4_case_operand inputs, weights;
    fp4_gemm_spec spec; /* which lacks the weights' conversion, and the inputs' recipe */
    float *biases;      /* these two are on the host */
    int32_t *row_tokens;
    fp4_router router; /* zeroed unless tokens are routed */
    fp4_pool pool;
} fp4_case_data;

/* Close the data whether or not this succeeds. */
fp4_status fp4_case_open(fp4_case_data *data, const fp4_device *device, const fp4_case *spec,
                         fp4_error *err);

void fp4_case_close(fp4_case_data *data);

#endif
