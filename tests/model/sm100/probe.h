/* A kernel that uses only the barriers and copies that an H100 has too, and reports what it saw.
 * It is built both for the model and for real GPUs. */
#ifndef FP4_TESTS_MODEL_SM100_PROBE_H
#define FP4_TESTS_MODEL_SM100_PROBE_H

#include "kernels/backend.h"

enum { FP4_PROBE_LINES = 300, FP4_PROBE_ANSWERS = 12, FP4_PROBE_COPIED_LINES = 208 };

struct fp4_probe_report {
    uint32_t answers[FP4_PROBE_ANSWERS][2]; /* whether each parity's phase is over */
    uint32_t shared[FP4_PROBE_COPIED_LINES * 32];
};

/* Queues the kernel. `lines` is FP4_PROBE_LINES of 128 bytes; both pointers are to the device. */
extern "C" [[gnu::visibility("default")]] void fp4_probe(fp4_queue *queue, void *lines,
                                                         fp4_probe_report *report);

#endif
