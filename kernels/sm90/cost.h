/* The cost model behind the choice of tiles. It knows the kernel and the device, and no shape.
 * Times are in nanoseconds. */
#ifndef FP4_KERNELS_SM90_COST_H
#define FP4_KERNELS_SM90_COST_H

#include "kernels/sm90/tiling.h"

/* These are on the scale of an otherwise idle device. */

/* One stage whose weights come without delay. */
double fp4_sm90_stage_ns(const fp4_sm90_work *work, const fp4_sm90_tiling *tiling, int width);

/* What one stage's weights take to come from memory, while every multiprocessor asks for some. */
double fp4_sm90_fetch_ns(const fp4_sm90_work *work);

/* What follows a run: storing a tile, leaving partial sums, or adding those of other parts. */
double fp4_sm90_store_ns(const fp4_sm90_tiling *tiling, int width);
double fp4_sm90_leave_ns(const fp4_sm90_tiling *tiling, int width);
double fp4_sm90_join_ns(const fp4_sm90_tiling *tiling, int width, int others);

/* The whole launch. */
double fp4_sm90_deal_ns(const fp4_sm90_work *work, const fp4_sm90_tiling *tiling,
                        const fp4_sm90_deal *deal);

#endif
