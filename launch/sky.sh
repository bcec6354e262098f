#!/usr/bin/env bash
# Starts a managed SkyPilot job on spot machines. SkyPilot replaces those that are taken away,
# upon which the run resumes, and shuts them down when the job ends or fails.
#
#   BUCKET=gs://my-results NAME=table4 launch/sky.sh gpu sweep --config=configs/sweeps/table4.py [--dry_run]
#
# The first argument is gpu or tpu. Optional: ACCELERATOR (such as A100:8) and, for gpu, NODES.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

task=$checkout/launch/sky_${1:-}.yaml
[ -f "$task" ] || fail "the first argument must be gpu or tpu."
read_arguments "${@:2}"
need BUCKET "an existing bucket for the results, such as gs://my-results or s3://my-results"
[[ ${NODES:-1} =~ ^[1-9][0-9]*$ ]] || fail "NODES must be a whole number above 0."
[[ $1 != tpu || ${NODES:-1} = 1 ]] ||
  fail "NODES=$NODES would rent separate TPU slices, which cannot share a run." \
    "Leave it out, and choose a slice with more hosts, such as ACCELERATOR=tpu-v6e-16."
need_program sky
stage
trap 'rm -rf "$staged"' EXIT

options=(--yes --detach-run "--name=$NAME" "--workdir=$staged" "--env=BUCKET=$BUCKET" "--env=NAME=$NAME")
[ -z "${ACCELERATOR:-}" ] || options+=("--gpus=$ACCELERATOR")
[ -z "${NODES:-}" ] || options+=("--num-nodes=$NODES")
act sky jobs launch "${options[@]}" "$task"
