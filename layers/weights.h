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
    uint32_t fallbacks; /* of GPTQ */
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

#endif
