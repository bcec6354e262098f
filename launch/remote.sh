#!/usr/bin/env bash
# Runs on a rented machine, in the folder that a launcher has staged.
#
#   launch/remote.sh install HARDWARE
#   launch/remote.sh mount BUCKET FOLDER
#   launch/remote.sh run HARDWARE [more arguments of campal_jax.main]
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
cd "$checkout"

case $1 in
  install)
    use_hardware "$2"
    # uv brings a Python of its own, because that of the TPU images is too old.
    python3 -m pip install --quiet --target .uv uv
    .uv/bin/uv venv --allow-existing --python 3.12 .venv
    .uv/bin/uv pip install --python .venv/bin/python ".$extra"
    ;;
  mount)
    if ! command -v gcsfuse >/dev/null; then
      key=/usr/share/keyrings/cloud.google.asc
      curl -fsS https://packages.cloud.google.com/apt/doc/apt-key.gpg | sudo tee "$key" >/dev/null
      echo "deb [signed-by=$key] https://packages.cloud.google.com/apt gcsfuse-$(lsb_release -cs) main" |
        sudo tee /etc/apt/sources.list.d/gcsfuse.list
      sudo apt-get update -q
      # A new machine may still be installing its own updates.
      sudo apt-get -o DPkg::Lock::Timeout=600 install -qy gcsfuse
    fi
    mkdir -p "$3"
    gcsfuse --implicit-dirs "$2" "$3"
    ;;
  run)
    use_hardware "$2"
    mapfile -d '' arguments <job_arguments
    exec .venv/bin/python -m campal_jax.main "${arguments[@]}" "${@:3}"
    ;;
esac
