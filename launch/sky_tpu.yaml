# A spot TPU job. launch/sky.sh fills in the workdir and the settings.
resources:
  accelerators: tpu-v6e-8
  accelerator_args:
    # Another generation needs its own: v2-alpha-tpuv5 for v5p, v2-alpha-tpuv5-lite for v5e.
    runtime_version: v2-alpha-tpuv6e
  use_spot: true
  job_recovery: EAGER_NEXT_REGION

envs:
  BUCKET:
  NAME:

file_mounts:
  /results:
    source: ${BUCKET}
    mode: MOUNT

setup: bash launch/remote.sh install tpu

run: bash launch/remote.sh run tpu --distributed "--workdir=/results/$NAME"
