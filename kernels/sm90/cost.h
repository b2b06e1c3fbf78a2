/* The cost model behind the choice of tiles. It knows the kernel and the device, and no shape. */
#ifndef FP4_KERNELS_SM90_COST_H
#define FP4_KERNELS_SM90_COST_H

#include "kernels/sm90/tiling.h"

/* Nanoseconds for one stage. `busy` is the share of multiprocessors that have work, and `readers`
 * the number of tiles that read the same weights. */
double fp4_sm90_stage_ns(const fp4_sm90_work *work, const fp4_sm90_tiling *tiling, int width,
                         double busy, int readers);

/* Nanoseconds for starting and ending a run of a tile that has this many parts. */
double fp4_sm90_run_ns(const fp4_sm90_work *work, const fp4_sm90_tiling *tiling, int width,
                       int parts);

double fp4_sm90_launch_ns(const fp4_sm90_tiling *tiling);

#endif
