#!/usr/bin/env bash
# Each block of experts across all the GPUs of one node or of several; see docs/experts.md.
#   sbatch slurm/experts.sbatch configs/deepseek-v3.cfg [FLAG...]
#   sbatch --nodes 4 slurm/experts.sbatch configs/deepseek-v3.cfg [FLAG...]
# The GPUs are asked for by the node, since NCCL uses NVLink only between GPUs that a rank can see.
#SBATCH --job-name=fp4run
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=0:30:00
#SBATCH --signal=USR1@120
#SBATCH --open-mode=append
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1} # the srun of Slurm 22.05 does not inherit it
exec srun --mpi=pmix fp4run run "$@" --set distribute=experts
