#!/usr/bin/env bash
# Train under Slurm, with one task for each GPU.
set -euo pipefail
usage="usage: [GPUS=4 GPUS_PER_NODE=4 CPUS_PER_TASK=5 SRUN_ARGS=] $0 PARTITION JOB CONFIG [OPTIONS]"
partition=${1:?$usage}
job=${2:?$usage}
config=${3:?$usage}
gpus=${GPUS:-4}
per_node=${GPUS_PER_NODE:-$((gpus < 4 ? gpus : 4))}

# SRUN_ARGS is unquoted on purpose: it may hold several arguments.
exec srun --partition "$partition" --job-name "$job" --kill-on-bad-exit=1 \
    --ntasks "$gpus" --ntasks-per-node "$per_node" --gres "gpu:$per_node" \
    --cpus-per-task "${CPUS_PER_TASK:-5}" ${SRUN_ARGS:-} \
    "${PYTHON:-python}" -u "$(dirname "$0")/train.py" "$config" "${@:4}" --launcher slurm
