/* Native MXFP4 on the MI350X and MI355X. These have run only in the instruction model. */
#ifndef FP4_KERNELS_GFX950_KERNELS_H
#define FP4_KERNELS_GFX950_KERNELS_H

#include "kernels/backend.h"

extern fp4_kernel fp4_gfx950_direct, fp4_gfx950_lds;

#endif
