/* Brings a layer's tensors onto the device, once for all its recipes. */
#ifndef FP4_RUNNER_RUN_LOAD_H
#define FP4_RUNNER_RUN_LOAD_H

#include "io/mapped_tempfile.h"
#include "kernels/pool.h"
#include "runner/plan/contents.h"
#include "runner/run/transfer.h"

/* For a layer that runs in pieces; see runner/chunked/chunked.h. */
typedef struct {
    double budget; /* bytes of device memory */
    int threads;
    fp4_mapped_tempfile tempfile;
} fp4_chunking;

/* Pointers are to device memory. An operand that the layer lacks has no matrices. */
typedef struct {
    const fp4_layer_plan *layer;
    fp4_operand input, calibration;
    fp4_operand gathered;                /* the input's rows, sorted by expert */
    fp4_operand weights[2];              /* for each GEMM, as [N, K] */
    fp4_operand prequantized[2];         /* their stored codes, if they were stored quantized */
    const float *biases[FP4_ROLE_COUNT]; /* every group's in turn */
    const int64_t *slot_rows;
    const float *slot_weights;

    fp4_step *steps; /* that the computing thread must run before the operands hold their values */
    int step_count;
    fp4_pool pool;
    fp4_chunking chunking; /* zeroed if the layer is whole on the device */
    fp4_input_hashes hashes;
    double read_s;
    fp4_status status; /* a failure here fails all the layer's items */
    fp4_error failure;
    fp4_error bad_calibration; /* if not empty, it fails the recipes that are calibrated */
} fp4_loaded;

/* No other thread may use HDF5 meanwhile. Free the layer whatever its status. */
fp4_loaded *fp4_load_layer(fp4_transfer *transfer, const fp4_layer_plan *layer);
void fp4_loaded_free(fp4_loaded *loaded);

static inline bool fp4_is_chunked(const fp4_loaded *loaded)
{
    return loaded->chunking.budget > 0;
}

/* If a GEMM's weights are stored quantized, gives `prequantized` their shapes. */
bool fp4_shape_prequantized(fp4_loaded *loaded, int gemm);

/* The operand that holds a role's matrices. */
static inline fp4_operand *fp4_operand_for(fp4_loaded *loaded, fp4_role role)
{
    if (fp4_is_weights(role)) return &loaded->weights[role == FP4_DOWN];
    return role == FP4_INPUT ? &loaded->input : &loaded->calibration;
}

/* The first matrix of a tensor, in that operand. */
static inline int fp4_matrix_index(const fp4_layer_plan *layer, fp4_role role, int tensor)
{
    return role == FP4_UP ? layer->group_count + tensor : tensor;
}

/* Reads the biases and the routing. */
fp4_status fp4_load_small_tensors(fp4_loaded *loaded, fp4_error *err);

/* --- The errors for NaN and Inf in an operand. */

/* Names the first in a matrix on the device, which comes `earlier` rows into the argument's tensor.
 */
fp4_status fp4_name_bad_value(const fp4_loaded *loaded, const fp4_argument *argument, int t,
                              const fp4_matrix *matrix, int64_t earlier, fp4_error *err);

fp4_status fp4_refuse_middle(fp4_error *err);

#endif
