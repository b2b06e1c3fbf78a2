/* A device's measured ceilings, which a kernel's speed is a share of. */
#ifndef FP4_RUNNER_MEASURE_ROOFLINE_H
#define FP4_RUNNER_MEASURE_ROOFLINE_H

#include "kernels/backend.h"

typedef struct {
    double gbps;   /* of a large copy, counting bytes read and bytes written */
    double tflops; /* of the baseline on a large Gaussian product; NaN if there is no baseline */
} fp4_roofline;

fp4_status fp4_roofline_measure(const fp4_device *device, fp4_roofline *roofline, fp4_error *err);

#endif
