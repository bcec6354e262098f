#!/usr/bin/env bash
#SBATCH --job-name=campal-sweep
#SBATCH --requeue
#SBATCH --open-mode=append
# One shard of a sweep. Arguments: PYTHON SHARDS [arguments of the sweep command].
exec "$1" -m campal_jax.main sweep "--shard=$SLURM_ARRAY_TASK_ID/$2" "${@:3}"
