#!/usr/bin/env bash
# Says so if this machine's GPUs or driver are too old for the cuda extra, and else runs COMMAND.
#
#   launch/check_cuda13.sh [COMMAND...]
set -euo pipefail

gpus=$(nvidia-smi --query-gpu=compute_cap,driver_version,name --format=csv,noheader 2>/dev/null) || gpus=""
fix="Use cuda12 in its place: launch/local.sh cuda12, or HARDWARE=cuda12 for launch/slurm.sh."
if old=$(grep -E '^([1-6]\.|7\.[0-4])' <<<"$gpus"); then
  IFS=', ' read -r capability _ name <<<"$old"
  cause="the cuda extra is CUDA 13, which needs compute capability 7.5, but the $name has $capability."
  if [ "$old" = "$gpus" ]; then
    echo "error: $cause $fix" >&2
    exit 2
  fi
  # The job may be meant for the newer GPUs alone.
  echo "warning: $cause $fix" >&2
elif grep -Eq '^[^,]*, ([1-4][0-9]|5[0-7])[0-9]\.' <<<"$gpus"; then
  # NVIDIA's forward compatibility packages can make an older driver work.
  echo "warning: the cuda extra is CUDA 13, which needs driver 580, but this one is older. $fix" >&2
fi
[ $# = 0 ] || exec "$@"
