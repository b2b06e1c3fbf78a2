/* Runs an operation of kernels/elementwise.h. A block takes a stretch of one row at a time. */
#include "kernels/gpu/runtime.h"

namespace
{

constexpr int THREADS = 256;

__global__ __launch_bounds__(THREADS) void map(const fp4_map what, int64_t across)
{
    across = fp4_per_lane(across);
    for (int64_t item = blockIdx.x; item < what.rows * across; item += gridDim.x) {
        const int64_t column = item % across * THREADS + threadIdx.x;
        if (column < what.columns) fp4_map_at(&what, item / across, column);
    }
}

} // namespace

void fp4_gpu_map(fp4_queue *queue, const fp4_map *what)
{
    const int64_t across = fp4_ceil_div(what->columns, THREADS), items = what->rows * across;
    if (items == 0) return;
    fp4_gpu_launch(queue, "an elementwise kernel", map, fp4_gpu_grid(queue->device, items, 1),
                   THREADS, *what, across);
}
