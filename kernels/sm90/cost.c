#include "kernels/sm90/cost.h"

double fp4_sm90_stage_ns(const fp4_sm90_work *work, const fp4_sm90_tiling *tiling, int width,
                         double busy, int readers)
{
    const double weight_bytes = 2.0 * FP4_SM90_UNIT_BYTES(work->route);
    const double token_bytes =
        (double)width * FP4_SM90_SLAB_BYTES * fp4_sm90_stage_slabs(tiling) / tiling->cluster;
    const double compute = fmax(200 + 2.0 * width, 4.8 * width);
    const double cache = (weight_bytes + token_bytes) * busy / 42;
    const double memory = weight_bytes * busy / readers / 22;
    return fmax(compute, fmax(cache, memory));
}

double fp4_sm90_run_ns(const fp4_sm90_work *work, const fp4_sm90_tiling *tiling, int width,
                       int parts)
{
    const double sums = width * fp4_sm90_block_strips(tiling);
    return 400 + 5 * sums + (parts > 1 ? 1200 + 4 * sums * parts : 0);
}

double fp4_sm90_launch_ns(const fp4_sm90_tiling *tiling)
{
    return tiling->cluster > 1 ? 2500 : 2000;
}
