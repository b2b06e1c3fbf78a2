/* Each route has a file of its own, so that they compile side by side. */
#include "kernels/sm90/gemm.h"

const fp4_kernel fp4_sm90_nvfp4 = fp4_sm90_row<fp4_route_f16>::row("sm90_nvfp4", 1e-4, 1);
