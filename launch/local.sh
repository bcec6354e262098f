#!/usr/bin/env bash
# Installs this checkout for the machine's accelerator, and runs it on all of its devices.
#
#   launch/local.sh cuda --config=configs/cifar10.py --workdir=runs/cifar10
#
# The first argument is cpu, cuda, cuda12 or tpu; the others go to campal_jax.main.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

[ "${1:-}" != cuda ] || "$checkout/launch/check_cuda13.sh"
install_here "${1:-}"
exec "$python" -m campal_jax.main "${@:2}"
