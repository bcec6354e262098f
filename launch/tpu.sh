#!/usr/bin/env bash
# Rents a Cloud TPU slice, runs on all of its hosts, and deletes it however the job ends.
#
#   PROJECT=my-project ZONE=us-west4-a ACCELERATOR=v5litepod-16 BUCKET=gs://my-results NAME=cifar \
#     launch/tpu.sh --config=configs/cifar10.py [--dry_run]
#
# Optional: SPOT=1, RUNTIME, and MAX_HOURS (24), after which even a healthy job is ended.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

read_arguments "$@"
need PROJECT "the Google Cloud project"
need ZONE "a zone that has the TPU, such as us-west4-a"
need ACCELERATOR "the TPU type, such as v5litepod-16"
need BUCKET "the bucket for the results, such as gs://my-results"
need_program gcloud
need_program ssh-agent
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
# Without these limits, ssh can wait for hours on a dead connection.
on_all_hosts() {
  tpu ssh "$machine" --worker=all --command="$1" --no-user-output-enabled \
    --ssh-flag=-oConnectTimeout=15 --ssh-flag=-oServerAliveInterval=15
}
rented=false own_agent=false

clean_up() {
  local status=$?
  trap '' INT TERM HUP
  rm -rf "$staged" "$staged.tgz"
  if $rented && ! tpu delete "$machine" --quiet; then
    echo "error: $machine was not deleted. If it exists, delete it by hand." >&2
    status=1
  fi
  ! $own_agent || ssh-agent -k >/dev/null || true
  exit "$status"
}
trap clean_up EXIT
trap 'exit 130' INT
trap 'exit 143' TERM HUP

# give_up STATUS REASON
give_up() {
  echo "error: $2 Finished cycles are saved; the same command resumes." >&2
  exit "$1"
}

# A poll may fail through the network alone, so only the cloud's own word ends the job.
check_slice() {
  case $(tpu describe "$machine" --format='value(state)' 2>&1) in
    *PREEMPTED*) give_up 1 "$machine was preempted." ;;
    *TERMINATED* | *STOPP* | *DELETING* | *HIDDEN*) give_up 1 "$machine was shut down." ;;
    *") NOT_FOUND:"*) rented=false && give_up 1 "$machine no longer exists." ;;
  esac
  echo "warning: cannot reach all hosts of $machine. The job goes on; trying again." >&2
}

# follow STEP COMMAND: runs it detached on all hosts, and shows its log until it has ended on all.
follow() {
  local polls=0 reached states status host
  if $dry_run; then
    on_all_hosts "job/launch/remote.sh poll $1 0 '$2'"
    return
  fi
  while true; do
    reached=true
    states=$(on_all_hosts "job/launch/remote.sh poll $1 $polls '$2'" </dev/null) || reached=false
    if read -r _ status host < <(grep '^state [1-9]' <<<"$states"); then
      give_up "$status" "the $1 failed on $host with status $status."
    fi
    [[ $reached = false || $states != *"state 0"* || $states = *"state running"* ]] || return 0
    [ "$(date +%s)" -lt "$end" ] || give_up 124 "the job has reached MAX_HOURS=$hours."
    if $reached; then polls=$((polls + 1)); else check_slice; fi
    sleep 20
  done
}

# gcloud needs its key in an agent to reach several hosts. Any passphrase is asked before renting.
key=$HOME/.ssh/google_compute_engine
if ! $dry_run && ! ssh-add -T "$key.pub" 2>/dev/null; then
  (umask 077 && mkdir -p "$HOME/.ssh")
  [ -f "$key" ] || ssh-keygen -q -t rsa -f "$key"
  agent=$(ssh-agent -s)
  eval "$agent" >/dev/null
  own_agent=true
  ssh-add "$key" || fail "cannot unlock $key. Add it to your ssh-agent with ssh-add, and try again."
fi

# For the case that this computer dies before it can clean up. It counts from the slice's start,
# so the launcher's own limit comes first, and can say why the job ends.
deadline="systemd-run --on-active=${hours}h \$(command -v gcloud) compute tpus tpu-vm delete $machine --quiet ${where[*]}"
options=("--accelerator-type=$ACCELERATOR" "--version=$RUNTIME" "--metadata=startup-script=$deadline")
[ "${SPOT:-0}" = 0 ] || options+=(--spot)
end=$(($(date +%s) + hours * 3600))
echo "# $machine is deleted after MAX_HOURS=$hours at the latest, even if the job is still running."

tar -czf "$staged.tgz" -C "$staged" .
rented=true
tpu create "$machine" "${options[@]}" --scopes=https://www.googleapis.com/auth/cloud-platform
tpu scp "$staged.tgz" "$machine:job.tgz" --worker=all
on_all_hosts "mkdir -p job && tar -xzf job.tgz -C job"
# Two steps, because JAX waits only five minutes for a host that is still installing.
follow setup "launch/remote.sh install tpu && launch/remote.sh mount $BUCKET \$HOME/results"
follow run "launch/remote.sh run tpu --distributed --workdir=\$HOME/results/$NAME"
