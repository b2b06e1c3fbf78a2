/* The parts of a Blackwell multiprocessor that the sm100 kernels use, after the PTX specification:
 * barriers in shared memory, the copy engine (TMA), and the tensor cores with their memory.
 *
 * Not modelled: a kernel that really overlaps the previous one. */
#ifndef FP4_TESTS_MODEL_SM100_MACHINE_H
#define FP4_TESTS_MODEL_SM100_MACHINE_H

#include "tests/model/core/model.h"

namespace fp4_model::sm100
{

/* Shared memory */

/* The driver keeps the addresses below this. */
constexpr uint32_t FIRST_SHARED = 1024;

/* An address's top byte is its block's rank in the cluster. This is mapa. */
constexpr uint32_t in_block(int rank, uint32_t at)
{
    return uint32_t(rank) << 24 | (at & 0xFFFFFF);
}

/* Checks an access, and gives the memory. */
uint8_t *shared(uint32_t at, size_t bytes, access kind, size_t alignment);

/* The 128-byte swizzle: bits 7 to 9 of an address choose another of its line's 16-byte pieces. */
constexpr uint32_t swizzled(uint32_t at)
{
    return at ^ (at >> 7 & 7) << 4;
}

/* mbarrier */

void barrier_init(uint32_t bar, uint32_t arrivals);
void publish_barriers();
void barrier_arrive(uint32_t bar, uint32_t expected_bytes = 0);
void barrier_complete_bytes(uint32_t bar, uint32_t bytes);
void barrier_wait(uint32_t bar, uint32_t parity);

/* cp.async.bulk */

void copy_bytes(uint32_t to, const void *from, uint32_t bytes, uint32_t bar);
void multicast_bytes(uint32_t to, const void *from, uint32_t bytes, uint32_t bar, uint16_t blocks);

/* tcgen05 */

/* Each block's tensor cores have the queue of its rank. */
constexpr int LANES = 128, COLUMNS = 512;

struct product {
    bool paired; /* .cta_group::2 */
    int block;   /* of K that shares a scale: .block16 or .block32 */
    uint32_t sums;
    uint64_t a, b;
    uint32_t instruction, a_scales, b_scales;
    bool add;
};

void tensor_alloc(bool paired, uint32_t result, uint32_t columns);
void tensor_free(bool paired, uint32_t tensor, uint32_t columns);
void fence_before_sync();
void fence_after_sync();
void copy_atom(bool paired, uint32_t tensor, uint64_t descriptor); /* .32x128b.warpx4 */
void mma(const product &what);
void commit(bool paired, uint32_t bar, uint16_t blocks);
void tensor_load(uint32_t tensor, float values[8]); /* .16x256b.x2, and its wait */

/* Faults if this thread has read tensor memory since its last fence_before_sync(). */
void require_fenced_loads();

/* Where a descriptor puts a byte of a row, in shared memory. */
uint32_t operand_address(uint64_t descriptor, int row, int byte);

/* Which block of a pair has a row of b, and as which of its rows. */
constexpr std::array<int, 2> place_in_pair(int row, int rows)
{
    return {row / (rows / 2), row % (rows / 2)};
}

/* Where a product finds a row's scale, as a lane of each quarter, a column and a byte. */
struct scale_place {
    int lane, column, byte;
};

constexpr scale_place place_of_scale(uint32_t first_column, int first_byte, int row, int block)
{
    return {row % 32, int(first_column) + row / 32, first_byte + block};
}

/* The value of a code, and of a scale. */
float from_e2m1(uint32_t code);
double from_scale(bool e8m0, uint32_t byte);

/* The specification leaves the rounding of sums open. This is the worse way: toward zero. */
float truncated(double sum);

/* cvt.rn.satfinite.e2m1x2.f32, for one value. */
uint32_t to_e2m1(float value);

} // namespace fp4_model::sm100

#endif
