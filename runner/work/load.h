/* Reads a layer's tensors onto the device, once for all its recipes. */
#ifndef FP4_RUNNER_WORK_LOAD_H
#define FP4_RUNNER_WORK_LOAD_H

#include "kernels/pool.h"
#include "runner/plan/agenda.h"

/* Start one as {.device = device, .threads = threads}. */
typedef struct {
    const fp4_device *device;
    int threads;
    fp4_bf16 *staging; /* a chunk for each thread */
} fp4_loader;

typedef struct {
    const fp4_layer *layer;
    fp4_problem problem; /* its operands are not scanned yet */
    fp4_pool pool;
    double read_s;
    fp4_status status; /* a failure here fails all the layer's items */
    fp4_error failure;
} fp4_loaded;

/* No other thread may use HDF5 meanwhile. Free the layer whatever its status. */
fp4_loaded *fp4_load_layer(fp4_loader *loader, const fp4_layer *layer);
void fp4_loaded_free(fp4_loaded *loaded);

void fp4_loader_close(fp4_loader *loader);

/* The first matrix of a tensor, in the problem's inputs (argument 0) or in its weights. */
static inline int fp4_matrix_index(const fp4_layer *layer, int argument, int tensor)
{
    return argument == 0 ? tensor : (argument - 1) * layer->group_count + tensor;
}

#endif
