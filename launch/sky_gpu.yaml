# A spot GPU job. launch/sky.sh fills in the workdir and the settings.
resources:
  accelerators: L4:1
  use_spot: true
  job_recovery: EAGER_NEXT_REGION

envs:
  BUCKET:
  NAME:

file_mounts:
  /results:
    source: ${BUCKET}
    mode: MOUNT

# The CUDA 12 wheels, because clouds' images often have drivers too old for CUDA 13.
setup: bash launch/remote.sh install cuda12

run: |
  hosts=()
  if [ "$SKYPILOT_NUM_NODES" -gt 1 ]; then
    first=$(echo "$SKYPILOT_NODE_IPS" | head -n 1)
    hosts=("--coordinator=$first:8476" "--num_hosts=$SKYPILOT_NUM_NODES" "--host_id=$SKYPILOT_NODE_RANK")
  fi
  bash launch/remote.sh run cuda12 "--workdir=/results/$NAME" "${hosts[@]}"
