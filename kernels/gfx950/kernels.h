/* MXFP4 on the MI350X and MI355X, and the same kernels with decoding in software on the MI300.
 * These have run only in the instruction model. */
#ifndef FP4_KERNELS_GFX950_KERNELS_H
#define FP4_KERNELS_GFX950_KERNELS_H

#include "kernels/backend.h"

/* The first chooses between the paths that the next two keep to. */
extern fp4_kernel fp4_gfx950_mxfp4, fp4_gfx950_direct, fp4_gfx950_lds, fp4_gfx942_mxfp4;

#endif
