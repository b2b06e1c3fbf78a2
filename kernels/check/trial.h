/* The trial that a kernel must pass on a device before its first use, if it has never run on its
 * hardware. A fault poisons a GPU's context, so the trial is a process of its own: fp4run-trial. */
#ifndef FP4_KERNELS_CHECK_TRIAL_H
#define FP4_KERNELS_CHECK_TRIAL_H

#include "kernels/backend.h"

/* A device's verdicts so far. NULL if the host has no memory for them. */
struct fp4_trials *fp4_trials_create(void);
void fp4_trials_destroy(struct fp4_trials *trials);

/* NULL if the kernel needs no trial or has passed it; otherwise why it failed. Any thread may call
 * it, and each kernel is tried once on an open device.
 *
 * FP4RUN_TRIAL_SECONDS sets the deadline, and 0 takes every kernel on trust. */
const char *fp4_trial_failure(const fp4_device *device, const fp4_kernel *kernel);

/* Sets what tells the user of each failure. */
void fp4_on_trial_failure(const fp4_device *device, void (*warn)(const char *format, ...));

#endif
