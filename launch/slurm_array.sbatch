#!/usr/bin/env bash
#SBATCH --job-name=campal-sweep
#SBATCH --requeue
#SBATCH --open-mode=append
# One shard of a sweep. Arguments: SHARDS COMMAND...
exec "${@:2}" "--shard=$SLURM_ARRAY_TASK_ID/$1"
