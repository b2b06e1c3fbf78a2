/* Kernels of 256 threads for the core's own test. Each fills words[256], or has a fault. */
#ifndef FP4_TESTS_MODEL_CORE_TEST_KERNELS_H
#define FP4_TESTS_MODEL_CORE_TEST_KERNELS_H

#include "tests/model/core/language.h"

void read_after_write(unsigned *words, bool faulty);
void write_after_read(unsigned *words, bool faulty);
void store_to_device(unsigned *words, bool faulty);
void store_to_dynamic(unsigned *words, bool faulty);
void store_vectors(unsigned *words, bool faulty);
void swap_neighbours(unsigned *words, bool faulty);
void draw_tickets(unsigned *words, bool faulty);

#endif
