#!/usr/bin/env bash
# torchrun.sh PROCESSES COMMAND [ARGUMENTS]: what the dist_*.sh scripts share.
set -euo pipefail

exec "${PYTHON:-python}" -m torch.distributed.run \
    --nnodes "${NNODES:-1}" \
    --node-rank "${NODE_RANK:-0}" \
    --master-addr "${MASTER_ADDR:-127.0.0.1}" \
    --master-port "${PORT:-29500}" \
    --nproc-per-node "$1" \
    -m -- mmseg_mining "${@:2}"
