#!/usr/bin/env bash
# Train with one process for each GPU or, with no GPU, several CPU processes.
set -euo pipefail
usage="usage: [NNODES=1 NODE_RANK=0 MASTER_ADDR=127.0.0.1 PORT=29500] $0 CONFIG PROCESSES [OPTIONS]"
config=${1:?$usage}
processes=${2:?$usage}

exec "$(dirname "$0")/torchrun.sh" "$processes" train "$config" "${@:3}" --launcher pytorch
