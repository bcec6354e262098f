#!/usr/bin/env bash
#SBATCH --job-name=campal-run
#SBATCH --requeue
#SBATCH --open-mode=append
# One run with a task for each GPU, as JAX expects. Arguments: COMMAND...
exec srun --kill-on-bad-exit "--cpus-per-task=$SLURM_CPUS_PER_TASK" "$@" --distributed
