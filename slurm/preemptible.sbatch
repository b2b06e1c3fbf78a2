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
if [[ " $* " == *" --fresh "* ]]; then
    echo "--fresh would discard the work at every requeue; remove $out instead" >&2
    exit 2
fi

counts() { fp4run report "$out" 2>/dev/null | tail -n 1; }

for _ in {1..100}; do
    before=$(counts)
    srun --mpi=pmix --kill-on-bad-exit fp4run run "$job" -o "$out" "${@:3}"
    status=$?
    # Without progress, the next turn would end just as this one did.
    ((status == 75)) && [[ $(counts) != "$before" ]] && exec scontrol requeue "$SLURM_JOB_ID"
    ((status < 128)) && exit "$status"
    # A rank was killed. If that came after the run had failed, the result knows.
    fp4run report "$out" --status >/dev/null
    status=$?
    ((status == 0 || status == 75)) || exit "$status"
    unset SLURM_RESTART_COUNT # this death was no preemption, and is to count
done
exit 75
