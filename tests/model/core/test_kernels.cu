#include "tests/model/core/test_kernels.h"

void read_after_write(unsigned *words, bool faulty)
{
    __shared__ unsigned staged[256];
    staged[threadIdx.x] = threadIdx.x;
    if (!faulty) __syncthreads();
    words[threadIdx.x] = staged[255 - threadIdx.x];
}

void write_after_read(unsigned *words, bool faulty)
{
    __shared__ unsigned staged[256];
    for (unsigned round = 0; round < 2; round++) {
        staged[threadIdx.x] = threadIdx.x * round;
        __syncthreads();
        words[threadIdx.x] = staged[255 - threadIdx.x];
        if (!faulty) __syncthreads();
    }
}

void store_to_device(unsigned *words, bool faulty)
{
    words[threadIdx.x + faulty] = threadIdx.x;
}

void store_to_dynamic(unsigned *words, bool faulty)
{
    if (threadIdx.x == 0) fp4_model::dynamic_shared()[63 + faulty] = 1;
    words[threadIdx.x] = threadIdx.x;
}

void store_vectors(unsigned *words, bool faulty)
{
    const unsigned t = threadIdx.x;
    if (t % 4 == 0 && !(faulty && t > 0))
        *reinterpret_cast<uint4 *>(words + t + faulty) = make_uint4(t, t + 1, t + 2, t + 3);
}

void swap_neighbours(unsigned *words, bool faulty)
{
    if (faulty && threadIdx.x == 77) return;
    words[threadIdx.x] = fp4_model::shuffle(threadIdx.x, fp4_model::lane() ^ 1, 32);
}

void draw_tickets(unsigned *words, bool)
{
    const unsigned ticket = atomicAdd(words, 1);
    if (threadIdx.x > 0) words[threadIdx.x] = ticket;
}
