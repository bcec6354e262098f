#!/usr/bin/env bash
# Rents a Cloud TPU slice, runs on all of its hosts, and deletes it however the job ends.
#
#   PROJECT=my-project ZONE=us-west4-a ACCELERATOR=v5litepod-16 BUCKET=gs://my-results NAME=cifar \
#     launch/tpu.sh --config=configs/cifar10.py [--dry_run]
#
# Optional: SPOT=1, RUNTIME, and MAX_HOURS (24), after which the slice deletes itself.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

read_arguments "$@"
need PROJECT "the Google Cloud project"
need ZONE "a zone that has the TPU, such as us-west4-a"
need ACCELERATOR "the TPU type, such as v5litepod-16"
need BUCKET "the bucket for the results, such as gs://my-results"
need_program gcloud
BUCKET=${BUCKET#gs://}
BUCKET=${BUCKET%/}
hours=${MAX_HOURS:-24}
# These go into commands that other shells read.
[[ $PROJECT$ZONE$BUCKET =~ ^[a-z0-9._:-]+$ ]] || fail "PROJECT, ZONE and BUCKET must be plain names."
[[ $hours =~ ^[1-9][0-9]*$ ]] || fail "MAX_HOURS must be a whole number."
case $ACCELERATOR in
  v6e-*) : "${RUNTIME:=v2-alpha-tpuv6e}" ;;
  v5p-*) : "${RUNTIME:=v2-alpha-tpuv5}" ;;
  v5litepod-*) : "${RUNTIME:=v2-alpha-tpuv5-lite}" ;;
esac
need RUNTIME "the software version for $ACCELERATOR"
stage

# A name that no other slice has, so that cleaning up can only ever delete our own.
machine=$NAME-$(date +%s)-$RANDOM
where=("--project=$PROJECT" "--zone=$ZONE")
tpu() { act gcloud compute tpus tpu-vm "$@" "${where[@]}"; }
on_all_hosts() { tpu ssh "$machine" --worker=all --command="$1"; }

clean_up() {
  local status=$?
  trap '' INT TERM HUP
  rm -rf "$staged" "$staged.tgz"
  if ! tpu delete "$machine" --quiet; then
    echo "error: $machine was not deleted. Unless it was never made, delete it by hand." >&2
    status=1
  fi
  exit "$status"
}
trap clean_up EXIT
trap 'exit 130' INT
trap 'exit 143' TERM HUP

# For the case that this computer dies before it can clean up.
deadline="systemd-run --on-active=${hours}h \$(command -v gcloud) compute tpus tpu-vm delete $machine --quiet ${where[*]}"
options=("--accelerator-type=$ACCELERATOR" "--version=$RUNTIME" "--metadata=startup-script=$deadline")
[ "${SPOT:-0}" = 0 ] || options+=(--spot)

tar -czf "$staged.tgz" -C "$staged" .
tpu create "$machine" "${options[@]}" --scopes=https://www.googleapis.com/auth/cloud-platform
tpu scp "$staged.tgz" "$machine:job.tgz" --worker=all
on_all_hosts "mkdir -p job && tar -xzf job.tgz -C job && job/launch/remote.sh install tpu"
on_all_hosts "job/launch/remote.sh mount $BUCKET \$HOME/results"
on_all_hosts "job/launch/remote.sh run tpu --distributed --workdir=\$HOME/results/$NAME"
