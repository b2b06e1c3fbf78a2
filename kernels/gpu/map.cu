/* Runs a step of kernels/elementwise.h. A block takes a stretch of one row at a time. */
#include "kernels/gpu/runtime.h"

namespace
{

constexpr int THREADS = 256;

__global__ __launch_bounds__(THREADS) void map(const fp4_step step, int64_t across)
{
    for (int64_t item = blockIdx.x; item < step.rows * across; item += gridDim.x) {
        const int64_t column = item % across * THREADS + threadIdx.x;
        if (column < step.columns) fp4_step_at(&step, item / across, column);
    }
}

} // namespace

void fp4_gpu_map(const fp4_device *device, const fp4_step *step)
{
    const int64_t across = fp4_ceil_div(step->columns, THREADS), items = step->rows * across;
    if (items == 0) return;
    fp4_gpu_launch(device, "a step round the product", map, fp4_gpu_grid(device, items, 1), THREADS,
                   *step, across);
}
