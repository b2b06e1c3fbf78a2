/* What the environment says of how this process was started. */
#ifndef FP4_RUNNER_RANKS_LAUNCH_H
#define FP4_RUNNER_RANKS_LAUNCH_H

#include "quant/error.h"

/* Whether a launcher is there that this MPI can talk to. Under any other, MPI_Init() would abort,
 * or make every process a rank 0. */
bool fp4_launch_has_mpi(void);

/* FP4_ERR_INPUT if more processes were started than there are ranks. */
fp4_status fp4_check_launch(int ranks, fp4_error *err);

/* False in all but one of the processes that were started together. It needs no MPI. */
bool fp4_launch_is_first(void);

/* This process's index among Slurm's tasks on its node; 0 outside a job step. */
int fp4_launch_local_task(void);

/* The CPUs that Slurm has granted each task, or 0 if it does not say. */
int fp4_launch_cpus(void);

/* The variable by which Slurm says that it has granted GPUs, or NULL. */
const char *fp4_launch_gpu_grant(void);

#endif
