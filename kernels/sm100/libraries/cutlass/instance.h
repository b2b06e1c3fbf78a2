/* What the CUTLASS rows need of a kernel, without the headers that take minutes to compile. */
#ifndef FP4_KERNELS_SM100_LIBRARIES_CUTLASS_INSTANCE_H
#define FP4_KERNELS_SM100_LIBRARIES_CUTLASS_INSTANCE_H

#include "kernels/sm100/libraries/layout.h"

/* CUTLASS takes each of these as an array with a pointer for every group. */
enum fp4_cutlass_pointer {
    FP4_CUTLASS_TOKENS,
    FP4_CUTLASS_TOKEN_SCALES,
    FP4_CUTLASS_WEIGHTS,
    FP4_CUTLASS_WEIGHT_SCALES,
    FP4_CUTLASS_OUTPUT,
    FP4_CUTLASS_FACTOR,
    FP4_CUTLASS_POINTERS
};

/* A plan's state. */
struct fp4_cutlass_state {
    fp4_sm100_lists lists;
    const struct fp4_cutlass_instance *instance;
    int groups;
    int cluster_columns;        /* tiles side by side that share their tokens */
    int64_t shapes_at;          /* in the table */
    int64_t weight_pointers_at; /* in the weights */
    int64_t pointers_at;        /* in the scratch, as is the next */
    int64_t workspace_at;
};

struct fp4_cutlass_instance {
    int tile_rows, tile_columns;
    size_t shape_bytes; /* for each group */
    /* Writes every group's sizes, strides and scale layouts, and loads the kernel. */
    void (*describe)(fp4_queue *queue, const fp4_sm100_layout *layout, void *shapes);
    size_t (*workspace_bytes)(const fp4_device *device, const fp4_plan *plan);
    void (*multiply)(const fp4_call *call);
};

/* By the number of multiprocessors that share a tile, less one. */
extern const fp4_cutlass_instance fp4_cutlass_nvfp4[2], fp4_cutlass_mxfp4[2];

#endif
