#!/usr/bin/env bash
# Installs this checkout on the shared file system, and submits it to Slurm.
#
#   SHARDS=20 launch/slurm.sh array --config=configs/sweeps/table4.py --workdir=runs/table4 [--dry_run]
#   NODES=2 GPUS_PER_NODE=4 launch/slurm.sh nodes --config=configs/paper.py:cifar10 --workdir=runs/paper
#
# "array" runs a sweep with a GPU for each shard, and then its report. "nodes" spreads one run.
# Optional: HARDWARE (cuda), CAMPAL_PYTHON (a Python that has the package, in place of installing),
# and sbatch's own SBATCH_PARTITION, SBATCH_ACCOUNT, SBATCH_TIMELIMIT and so on.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

mode=${1:-} hardware=${HARDWARE:-cuda} workdir=""
case $mode in
  array) need SHARDS "how many jobs share the sweep" ;;
  nodes)
    need NODES "how many machines to use"
    need GPUS_PER_NODE "how many GPUs each of them has"
    ;;
  *) fail "the first argument must be array or nodes." ;;
esac
for count in ${SHARDS:-} ${NODES:-} ${GPUS_PER_NODE:-}; do
  [[ $count =~ ^[1-9][0-9]*$ ]] || fail "SHARDS, NODES and GPUS_PER_NODE must be whole numbers above 0."
done
read_arguments "${@:2}"
for argument in "${arguments[@]}"; do
  case $argument in --workdir=*) workdir=${argument#--workdir=} ;; esac
done
[ -n "$workdir" ] || fail "give --workdir=DIR, on a file system that the nodes share."
need_program sbatch

use_hardware "$hardware"
python=${CAMPAL_PYTHON:-}
[ -n "$python" ] || install_here "$hardware"
main=("$python" -m campal_jax.main)
# The check runs in the job, because the login node has other GPUs or none.
[[ $hardware != cuda || -n ${CAMPAL_PYTHON:-} ]] || main=("$checkout/launch/check_cuda13.sh" "${main[@]}")
act mkdir -p "$workdir/slurm"
# Slurm reads % in a log's name as a pattern.
options=(--parsable "--output=${workdir//%/%%}/slurm/%j.log")
gpus=${GPUS_PER_NODE:-1}
[ "$mode" = nodes ] || gpus=1
resources=("--ntasks-per-node=$gpus" "--cpus-per-task=${CPUS_PER_TASK:-4}")
[ "$hardware" = cpu ] || resources+=("--gres=gpu:$gpus")

if [ "$mode" = nodes ]; then
  act sbatch "${options[@]}" "${resources[@]}" "--nodes=$NODES" \
    "$checkout/launch/slurm_nodes.sbatch" "${main[@]}" "${arguments[@]}"
  exit
fi
job=$(act sbatch "${options[@]}" "${resources[@]}" "--array=0-$((SHARDS - 1))" \
  "$checkout/launch/slurm_array.sbatch" "$SHARDS" "${main[@]}" sweep "${arguments[@]}")
echo "$job"
! $dry_run || job=ARRAY_JOB
act sbatch "${options[@]}" "--dependency=afterany:${job%%;*}" \
  "$checkout/launch/slurm_report.sbatch" "$python" "$workdir"
