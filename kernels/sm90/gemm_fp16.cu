/* Each path has a file of its own, so that they compile side by side. */
#include "kernels/sm90/gemm.h"

template struct fp4_sm90_launcher<fp4_path_fp16>;
