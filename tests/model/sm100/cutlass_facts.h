/* What CUTLASS's headers compute on the host, apart from them, since they need the real CUDA. */
#ifndef FP4_TESTS_MODEL_SM100_CUTLASS_FACTS_H
#define FP4_TESTS_MODEL_SM100_CUTLASS_FACTS_H

#include <cstdint>

/* For 128 rows by 256 of K. Addresses are in shared memory, and k counts values. */
struct cutlass_facts {
    /* The instruction descriptor of the product that begins at k, for tokens of 16 or 128. */
    uint32_t (*instruction)(int width, int k);
    /* A scale's offset in device memory, in a matrix of any size. */
    int64_t (*scale_offset)(int rows, int columns, int row, int k);
    /* Its place in tensor memory: lane << 18 | column << 2 | byte. */
    uint32_t (*scale_in_tensor_memory)(int row, int k);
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

/* CUTLASS's own conversion, in software. */
uint32_t cutlass_to_e2m1(float value);

#endif
