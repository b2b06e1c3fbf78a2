#!/usr/bin/env bash
# A whole study. The layers are fitted on all nodes, and the other steps run on the first. It goes on
# when it is submitted again.
#   sbatch --nodes 2 slurm/quantize.sbatch MODEL TEXT NEW [FLAG...]
#SBATCH --job-name=fp4run-quantize
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=4:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1} # the srun of Slurm 22.05 does not inherit it
exec fp4run quantize --launcher "srun --mpi=pmix --kill-on-bad-exit" "$@"
