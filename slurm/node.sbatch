#!/usr/bin/env bash
# One node, through mpirun, which needs no PMIx in Slurm. Each rank takes its own GPU.
#   sbatch slurm/node.sbatch JOB [FLAG...]
#SBATCH --job-name=fp4run
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=1:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append
exec mpirun -n "$SLURM_NTASKS" --bind-to none fp4run run "$@"
