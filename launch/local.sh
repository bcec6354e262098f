#!/usr/bin/env bash
# Installs this checkout for the machine's accelerator, and runs it on all of its devices.
#
#   launch/local.sh cuda --config=configs/cifar10.py --workdir=runs/cifar10
#
# The first argument is cpu, cuda, cuda12 or tpu; the others go to campal_jax.main.
set -euo pipefail

hardware=${1:-}
case $hardware in
  cpu) extra="" platforms=cpu ;;
  cuda | cuda12) extra="[$hardware]" platforms=cuda,cpu ;;
  tpu) extra="[tpu]" platforms=tpu,cpu ;;
  *)
    echo "usage: $0 cpu|cuda|cuda12|tpu [arguments of campal_jax.main]" >&2
    exit 2
    ;;
esac
shift

checkout=$(cd "$(dirname "$0")/.." && pwd)
venv=$checkout/.venv-$hardware
[ -x "$venv/bin/python" ] || "${PYTHON:-python3}" -m venv "$venv"
"$venv/bin/python" -m pip install --quiet -e "$checkout$extra"

# Naming the platform makes a missing driver an error, and not a slow run on the CPU.
JAX_PLATFORMS=$platforms exec "$venv/bin/python" -m campal_jax.main "$@"
