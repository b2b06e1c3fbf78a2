/* Each route has a file of its own, so that they compile side by side. */
#include "kernels/sm90/gemm.h"

const fp4_kernel fp4_sm90_mxfp4 = fp4_sm90_row<fp4_route_e4m3>::row("sm90_mxfp4", 5e-4, 2);
