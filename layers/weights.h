/* Packed weights. They depend on the recipes and the device, and never on tokens or routing. */
#ifndef FP4_LAYERS_WEIGHTS_H
#define FP4_LAYERS_WEIGHTS_H

#include "kernels/gemm.h"
#include "layers/context.h"

/* Weights in one kernel's own layout. */
typedef struct {
    const fp4_kernel *kernel;
    uint8_t *data;
} fp4_packed_weights;

struct fp4_weights {
    const fp4_context *context;
    int groups;
    bool one_shape;
    char *wanted_kernel; /* or NULL */
    fp4_conversion conversion;
    fp4_gemm_spec spec; /* as far as the weights decide it */
    fp4_pool pool;

    /* Zeroed if they stay in the canonical layout. The portable kernels read that, and a kernel
     * whose layout depends on the groups' rows packs from it for each layer. */
    fp4_packed_weights packed;
    fp4_gemm packing; /* what `packed` was planned with */
};

/* Packs the weights of a planned GEMM into memory from `pool`, and waits. */
fp4_status fp4_pack_for(const fp4_gemm *gemm, fp4_queue *queue, fp4_pool *pool,
                        fp4_packed_weights *packed, fp4_error *err);

/* These two check a description, and say what is wrong with it. */
fp4_status fp4_check_weights_desc(const fp4_weights_desc *desc, fp4_error *err);
fp4_status fp4_find_recipes(const fp4_weights_desc *desc, const fp4_recipe **weights,
                            const fp4_recipe **inputs, fp4_error *err);

static inline int fp4_groups_in(const fp4_weights_desc *desc)
{
    return desc->groups ? desc->groups : 1;
}

static inline int fp4_matrices_in(const fp4_weights_desc *desc)
{
    return fp4_groups_in(desc) * (desc->up ? 2 : 1);
}

/* Every group's first side, and then every group's second. */
static inline const fp4_weight_matrix *fp4_matrix_of(const fp4_weights_desc *desc, int index)
{
    const int groups = fp4_groups_in(desc);
    return index < groups ? &desc->matrices[index] : &desc->up[index - groups];
}

#endif
