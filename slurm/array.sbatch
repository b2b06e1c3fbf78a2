#!/usr/bin/env bash
# One of N shards for each task of an array, with no MPI. Submit any of them again to go on, and end
# with `fp4run merge study.h5 study.shard-*.h5`.
#   sbatch --array 0-15 slurm/array.sbatch 16 JOB [FLAG...]
#SBATCH --job-name=fp4run
#SBATCH --ntasks=1
#SBATCH --gpus=1
#SBATCH --cpus-per-task=8
#SBATCH --time=1:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
exec fp4run run --shard "${SLURM_ARRAY_TASK_ID:?pass --array}/${1:?give N and JOB}" "${@:2}"
