/* One kernel at work on one problem: its plan, its workspaces, and its three steps. */
#ifndef FP4_KERNELS_PRODUCT_H
#define FP4_KERNELS_PRODUCT_H

#include "kernels/pool.h"

typedef struct {
    const fp4_kernel *kernel;
    fp4_call call;
    fp4_pool pool;
} fp4_product;

/* Plans a problem whose operands are scanned, and that outlives the product. `output` is device
 * memory of fp4_output_bytes(). Close the product whether or not this succeeds. */
fp4_status fp4_product_open(fp4_product *product, const fp4_device *device,
                            const fp4_kernel *kernel, const fp4_problem *problem, int variant,
                            void *output, fp4_error *err);

/* Quantizes both operands, multiplies, and waits for the result. */
fp4_status fp4_product_run(const fp4_product *product, fp4_error *err);

void fp4_product_close(fp4_product *product);

#endif
