/* In the model this takes the place of kernels/sm100/launch.h. */
#ifndef FP4_KERNELS_SM100_LAUNCH_H
#define FP4_KERNELS_SM100_LAUNCH_H

#include "kernels/sm100/layout.h"
#include "kernels/sm100/ptx.h"

template <class Kernel>
void fp4_sm100_preload(fp4_queue *, Kernel)
{
}

fp4_tensor_map fp4_sm100_map_lines(fp4_queue *queue, void *memory, int64_t lines, int box_lines);

#endif
