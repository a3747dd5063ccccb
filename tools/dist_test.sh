#!/usr/bin/env bash
# Test with several processes. It reads the same variables as dist_train.sh.
set -euo pipefail
usage="usage: $0 CONFIG CHECKPOINT PROCESSES [OPTIONS]"
config=${1:?$usage}
checkpoint=${2:?$usage}
processes=${3:?$usage}

exec "$(dirname "$0")/torchrun.sh" "$processes" test "$config" "$checkpoint" "${@:4}" --launcher pytorch
