/* With few multiprocessors, even a small problem gives each block several tiles. */
#ifndef FP4_TESTS_MODEL_SM100_CHIPS_H
#define FP4_TESTS_MODEL_SM100_CHIPS_H

#include "kernels/gpu/runtime.h"

constexpr fp4_model::hardware B200 = {.name = "a model of a B200",
                                      .architecture = "",
                                      .count = 1,
                                      .major = 10,
                                      .processors = 5,
                                      .wave_width = 32,
                                      .shared_bytes = 232448};

constexpr fp4_model::hardware RTX_5090 = {.name = "a model of an RTX 5090",
                                          .architecture = "",
                                          .count = 1,
                                          .major = 12,
                                          .processors = 5,
                                          .wave_width = 32,
                                          .shared_bytes = 101376};

#endif
