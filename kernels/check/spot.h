/* A check that is cheap at any size, for results that were timed. */
#ifndef FP4_KERNELS_CHECK_SPOT_H
#define FP4_KERNELS_CHECK_SPOT_H

#include "kernels/product.h"

/* Holds a grid of outputs, from corner to corner of each of several groups, against float64. */
fp4_status fp4_spot_check(const fp4_product *product, fp4_error *err);

#endif
