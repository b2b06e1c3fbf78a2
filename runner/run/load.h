/* Brings a layer's tensors onto the device, once for all its recipes. */
#ifndef FP4_RUNNER_RUN_LOAD_H
#define FP4_RUNNER_RUN_LOAD_H

#include "io/mapped_tempfile.h"
#include "kernels/gemm.h"
#include "runner/plan/contents.h"
#include "runner/run/transfer.h"

/* For a layer that runs in pieces; see runner/chunked/chunked.h. */
typedef struct {
    double budget; /* bytes of device memory */
    int threads;
    fp4_mapped_tempfile tempfile;
} fp4_chunking;

/* The matrices of the input, or of one GEMM's weights as [N, K]. There may be none. */
typedef struct {
    fp4_role role; /* of the first */
    fp4_operand values;
    fp4_stored_codes *stored; /* for each, if they were stored quantized; otherwise NULL */
    float *amax;              /* of each, once they have been scanned */
} fp4_loaded_operand;

/* Pointers are to device memory. */
typedef struct {
    const fp4_layer_plan *layer;
    fp4_loaded_operand input, calibration, weights[2];
    const float *biases[FP4_ROLE_COUNT]; /* every group's in turn */
    const int32_t *topk_ids;
    const float *topk_weights;
    const int32_t *row_tokens; /* as the layer's router will find them */

    fp4_map *maps; /* that the computing thread must run before the operands hold their values */
    int map_count;
    fp4_pool pool;
    fp4_arena arena;
    fp4_chunking chunking; /* zeroed if the layer is whole on the device */
    fp4_input_hashes hashes;
    double read_s;
    fp4_status status; /* a failure here fails all the layer's items */
    fp4_error failure;
    fp4_error bad_calibration; /* if not empty, it fails the recipes that are calibrated */
} fp4_loaded;

/* One whose operands have room for their matrices, and none yet. */
fp4_loaded *fp4_loaded_new(const fp4_device *device, const fp4_layer_plan *layer);

/* No other thread may use HDF5 meanwhile. Free the layer whatever its status. */
fp4_loaded *fp4_load_layer(fp4_transfer *transfer, const fp4_layer_plan *layer);
void fp4_loaded_free(fp4_loaded *loaded);

static inline bool fp4_is_chunked(const fp4_loaded *loaded)
{
    return loaded->chunking.budget > 0;
}

/* Whether its outputs and quantized bytes are put together in host memory, from pieces or ranks. */
static inline bool fp4_is_gathered(const fp4_loaded *loaded)
{
    return fp4_is_chunked(loaded) || loaded->layer->ranks > 0;
}

/* The operand that holds a role's matrices. */
static inline fp4_loaded_operand *fp4_operand_for(fp4_loaded *loaded, fp4_role role)
{
    if (fp4_is_weights(role)) return &loaded->weights[role == FP4_DOWN];
    return role == FP4_INPUT ? &loaded->input : &loaded->calibration;
}

static inline int fp4_matrix_count(const fp4_argument *argument)
{
    return argument->stacked ? argument->stacked : argument->count;
}

/* The first matrix of a tensor, in that operand. */
static inline int fp4_matrix_index(const fp4_layer_plan *layer, fp4_role role, int tensor)
{
    return role == FP4_UP ? layer->group_count + tensor : tensor;
}

/* Reads the biases and the routing. */
fp4_status fp4_load_small_tensors(fp4_loaded *loaded, fp4_error *err);

/* The sides and the groups' rows of one of the layer's GEMMs. The rows are the arena's. */
fp4_gemm_spec fp4_spec_of(const fp4_layer_plan *layer, int gemm, fp4_arena *arena);

#endif
