#!/usr/bin/env bash
# Takes as many nodes as are free, and requeues itself until the job is done. After a crash it tries
# again at once, which ends with the item to blame set aside.
#   sbatch --partition preempt slurm/preemptible.sbatch JOB OUT [FLAG...]
#SBATCH --job-name=fp4run
#SBATCH --nodes=1-4
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=4:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
job=${1:?give JOB and OUT} out=${2:?give JOB and OUT}
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1} # the srun of Slurm 22.05 does not inherit it

for _ in {1..8}; do
    srun --mpi=pmix --kill-on-bad-exit fp4run run "$job" -o "$out" "${@:3}"
    launcher=$?
    ((launcher == 2)) && exit 2
    # A launcher may replace the status, so the result has the last word.
    fp4run report "$out" --status >/dev/null
    status=$?
    ((status == 75)) || exit "$status"
    ((launcher == 75)) && exec scontrol requeue "$SLURM_JOB_ID"
    unset SLURM_RESTART_COUNT # this death was no preemption, and is to count
done
exit 75
