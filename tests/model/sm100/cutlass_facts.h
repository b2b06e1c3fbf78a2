/* What CUTLASS's headers compute on the host, apart from them, since they need the real CUDA. */
#ifndef FP4_TESTS_MODEL_SM100_CUTLASS_FACTS_H
#define FP4_TESTS_MODEL_SM100_CUTLASS_FACTS_H

#include <cstdint>

/* For 128 rows by 256 of K. Addresses are in shared memory, and k counts values. */
struct cutlass_facts {
    /* The instruction descriptor of the product that begins at k, for 16 or 128 tokens, or for a
     * pair's 256. */
    uint32_t (*instruction)(int width, int k);
    /* A scale's offset in device memory, in a matrix of any size. */
    int64_t (*scale_offset)(int rows, int columns, int row, int k);
    /* Its place in tensor memory: lane << 18 | column << 2 | byte. */
    uint32_t (*scale_in_tensor_memory)(int row, int k);
    /* The same for a pair's B operand of 256 rows. */
    uint32_t (*wide_scale_in_tensor_memory)(int row, int k);
    /* Whether CUTLASS has that offset and that place for a B operand of 64 or 128 rows too. */
    bool (*same_for_tokens)(int row, int k);
};

extern const cutlass_facts cutlass_nvfp4, cutlass_mxfp4;

uint32_t cutlass_code_address(uint32_t start, int row, int byte);
uint64_t cutlass_codes_descriptor(uint32_t start, int k);
uint64_t cutlass_atom_descriptor(uint32_t start);

/* Where tcgen05.cp puts a byte of a row of its source, and which cell tcgen05.ld gives a thread. */
uint32_t cutlass_copied_to(int row, int byte, int quarter);
uint32_t cutlass_loaded_from(int thread, int value);

/* The row of a pair's product that is a block's own `row` of A, or of a B with 48 rows. */
int cutlass_row_in_pair(bool of_b, int block, int row);

/* In sm_120's mma.sync: row + rows * column, of a lane's i-th value. */
enum class cutlass_operand : uint8_t { a, b, a_scales, b_scales, sums };
int cutlass_sm120_element(cutlass_operand operand, int lane, int i);

/* The byte, among the rows of 16 that the lanes point ldmatrix to, of a lane's i-th word. */
int cutlass_matrix_byte(int lane, int i);

/* CUTLASS's own conversion, in software. */
uint32_t cutlass_to_e2m1(float value);

#endif
