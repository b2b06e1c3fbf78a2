/* A mistake for the wrappers to make, as if the kernel's source had it. */
#ifndef FP4_TESTS_MODEL_SM100_MISTAKE_H
#define FP4_TESTS_MODEL_SM100_MISTAKE_H

#include "tests/model/sm100/machine.h"

namespace fp4_model::sm100
{

struct mistake {
    /* Each may change the operands. If wait() gives false, the wait is dropped. */
    bool (*wait)(uint32_t bar, uint32_t &parity) = [](uint32_t, uint32_t &) { return true; };
    void (*expect)(uint32_t &bytes) = [](uint32_t &) {};
    void (*multiply)(product &what) = [](product &) {};
    void (*multicast)(uint16_t &blocks) = [](uint16_t &) {};
    void (*commit)(uint16_t &blocks) = [](uint16_t &) {};
    void (*scaled_mma)(uint32_t &a_scales, uint32_t &b_scales) = [](uint32_t &, uint32_t &) {};
    int kept_cluster_syncs = 2; /* later ones wait only for the block */
    bool drops_fence_before = false, drops_fence_after = false, drops_publishing = false;
};

extern mistake planted;

/* The instructions of machine.h, with that mistake. */
void planted_mma(product what);
void planted_commit(bool paired, uint32_t bar, uint16_t blocks);

} // namespace fp4_model::sm100

#endif
