#include "runner/ranks/launch.h"

#include <fcntl.h>
#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

#include "quant/alloc.h"

static int number_in(const char *variable)
{
    const char *text = getenv(variable);
    return text ? (int)strtol(text, NULL, 10) : 0;
}

/* Under mpirun, Slurm's variables describe mpirun's daemons and not the ranks. */
static bool under_mpirun(void)
{
    return getenv("OMPI_COMM_WORLD_SIZE");
}

static bool speaks_pmi(void)
{
#ifdef OPEN_MPI
    /* Few builds of Open MPI support PMI, and there is no way to ask before MPI_Init() aborts, so
     * the user must opt in. */
    return getenv("FP4RUN_USE_PMI");
#else
    return true;
#endif
}

/* `srun -n 4 --pty bash` gives a terminal to its first task only, and what is typed there starts
 * one process. The tasks of an srun that is typed there inherit SLURM_PTY_PORT, but have no
 * terminal. A script that is itself the task has no job control, so it keeps us in the task's
 * process group. */
static bool is_typed_in_srun_shell(void)
{
    if (!getenv("SLURM_PTY_PORT") || number_in("SLURM_PROCID") != 0) return false;
    const int task = number_in("SLURM_TASK_PID"), terminal = open("/dev/tty", O_RDONLY | O_CLOEXEC);
    if (terminal >= 0) close(terminal);
    return task == 0 || (terminal >= 0 && getpgrp() != task);
}

/* SLURM_NTASKS is not used, since a single process that a batch script starts sees it too. */
static int tasks_started(void)
{
    if (under_mpirun()) return number_in("OMPI_COMM_WORLD_SIZE");
    /* MPICH's mpirun sets MPI_LOCALRANKID. */
    if (is_typed_in_srun_shell() && !getenv("MPI_LOCALRANKID")) return 1;
    return number_in(getenv("PMI_SIZE") ? "PMI_SIZE" : "SLURM_STEP_NUM_TASKS");
}

bool fp4_launch_has_mpi(void)
{
    if (under_mpirun()) return true;
    return tasks_started() != 1 && (getenv("PMIX_RANK") || (getenv("PMI_RANK") && speaks_pmi()));
}

fp4_status fp4_check_launch(int ranks, fp4_error *err)
{
    if (tasks_started() <= ranks) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "%d tasks were started without a PMIx that this MPI can use, so each would run "
                    "the whole job; use srun --mpi=pmix, this MPI's own mpirun, or --shard",
                    tasks_started());
}

bool fp4_launch_is_first(void)
{
    if (under_mpirun()) return number_in("OMPI_COMM_WORLD_RANK") == 0;
    return number_in(getenv("PMI_RANK") ? "PMI_RANK" : "SLURM_PROCID") == 0;
}

int fp4_launch_local_task(void)
{
    return tasks_started() > 1 && number_in("SLURM_LOCALID") > 0 ? number_in("SLURM_LOCALID") : 0;
}

int fp4_launch_cpus(void)
{
    return number_in("SLURM_CPUS_PER_TASK");
}

const char *fp4_launch_gpu_grant(void)
{
    static const char *const names[] = {"SLURM_STEP_GPUS", "SLURM_JOB_GPUS"};
    for (int i = 0; i < FP4_COUNT(names); i++) {
        const char *value = getenv(names[i]);
        if (value && value[0]) return names[i];
    }
    return number_in("SLURM_GPUS_ON_NODE") > 0 ? "SLURM_GPUS_ON_NODE" : NULL;
}
