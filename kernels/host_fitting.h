/* GPTQ for a back end that has no solver of its own. */
#ifndef FP4_KERNELS_HOST_FITTING_H
#define FP4_KERNELS_HOST_FITTING_H

#include "kernels/backend.h"

/* Copies the problem to the host, solves it with the cpu back end, and copies the codes back. */
fp4_status fp4_fit_on_host(fp4_queue *queue, fp4_fitting *fitting, fp4_error *err);

#endif
