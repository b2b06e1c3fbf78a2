#!/usr/bin/env bash
# One rank for each GPU. It stops before its time limit, and goes on when it is run again. With fp4run on the PATH:
#   sbatch --nodes 2 slurm/run.sbatch JOB [FLAG...]
#SBATCH --job-name=fp4run
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-task=1
#SBATCH --cpus-per-task=8
#SBATCH --time=1:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
exec srun --mpi=pmix fp4run run "$@"
