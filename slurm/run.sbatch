#!/usr/bin/env bash
# Many nodes, with one rank for each GPU. It stops before its time limit, and goes on when it is
# submitted again.
#   sbatch --nodes 2 slurm/run.sbatch JOB [FLAG...]
#SBATCH --job-name=fp4run
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-task=1
#SBATCH --cpus-per-task=8
#SBATCH --time=1:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1} # the srun of Slurm 22.05 does not inherit it
exec srun --mpi=pmix fp4run run "$@"
