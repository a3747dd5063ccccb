#!/usr/bin/env bash
# Share scenes out among several processes. It reads the same variables as dist_train.sh.
set -euo pipefail
usage="usage: $0 MODEL PROCESSES SCENES... --out DIR [OPTIONS]"
model=${1:?$usage}
processes=${2:?$usage}

exec "$(dirname "$0")/torchrun.sh" "$processes" predict "$model" "${@:3}"
