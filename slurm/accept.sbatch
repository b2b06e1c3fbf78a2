#!/usr/bin/env bash
# Runs the same work on all of a node's GPUs at once, and exits with 0 only if they pass. It leaves
# accept-JOBID.h5, .json and .html. If STORED names the result of a good node, they must match it.
#   sbatch --nodelist node7 slurm/accept.sbatch configs/accept.cfg [FLAG...]
#SBATCH --job-name=fp4run-accept
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-task=1
#SBATCH --cpus-per-task=4
#SBATCH --exclusive
#SBATCH --time=0:20:00
#SBATCH --no-requeue
name=accept-$SLURM_JOB_ID
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1} # the srun of Slurm 22.05 does not inherit it

srun --mpi=pmix --kill-on-bad-exit fp4run run -o "$name.h5" "$@"
launcher=$?
[[ -e $name.h5 ]] || exit "$launcher"
fp4run report "$name.h5" --html "$name.html"
fp4run report "$name.h5" --json --status >"$name.json" || exit
[[ -z ${STORED:-} ]] || fp4run compare "$STORED" "$name.h5"
