#!/usr/bin/env bash
#SBATCH --job-name=campal-report
# The report of a sweep. Arguments: PYTHON WORKDIR.
JAX_PLATFORMS=cpu exec "$1" -m campal_jax.main report "--workdir=$2"
