/* A multiplying warpgroup's own shared memory. What it needs after a run is copied there during the
 * run, since each load from global memory would stall the tensor cores for half a microsecond. */
#ifndef FP4_KERNELS_SM90_EPILOGUE_SMEM_H
#define FP4_KERNELS_SM90_EPILOGUE_SMEM_H

#include "kernels/sm90/pipeline.h"

constexpr int FP4_BATCH = 32; /* tokens that the epilogue transposes at a time */

struct fp4_desk {
    float staging[FP4_BATCH][FP4_SM90_PANEL + 4]; /* the padding avoids bank conflicts */
    float row_factors[2][FP4_SM90_PANEL];
    float token_factors[FP4_SM90_WIDEST(FP4_SM90_F16)];
    fp4_sm90_run runs[3]; /* in turn; a slow warp may still read the last while the next comes in */
};
static_assert(FP4_SM90_BARRIER_BYTES + 2 * sizeof(fp4_desk) <= FP4_SM90_FRONT_BYTES);

/* The 128 threads share a copy, 16 bytes each, beginning with thread `first`. */
FP4_DEVICE void fp4_desk_fetch(void *to, const void *from, int bytes, int thread, int first)
{
    const unsigned at = (thread % 128 - first) * 16;
    if (at < bytes)
        fp4_copy_async16(static_cast<char *>(to) + at, static_cast<const char *>(from) + at);
}

FP4_DEVICE void fp4_desk_await(int thread)
{
    fp4_await_async_copies();
    fp4_warpgroup_sync(thread / 128);
}

template <fp4_sm90_loop LOOP>
FP4_DEVICE void fp4_desk_fetch_factors(fp4_desk &desk, const fp4_sm90_arguments &args,
                                       const fp4_sm90_run &run, int thread)
{
    constexpr int PANEL_BYTES = sizeof desk.row_factors[0];
    const uint8_t *rows = args.weights + run.row_factors + thread / 128 * PANEL_BYTES;
    fp4_desk_fetch(desk.row_factors[0], rows, PANEL_BYTES, thread, 32);
    if (LOOP == FP4_SM90_TALL)
        fp4_desk_fetch(desk.row_factors[1], rows + 2 * PANEL_BYTES, PANEL_BYTES, thread, 48);
    if (LOOP != FP4_SM90_FUSED)
        fp4_desk_fetch(desk.token_factors, args.scratch + run.token_factors, 4 * run.width, thread,
                       64);
}

#endif
