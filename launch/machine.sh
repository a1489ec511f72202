#!/usr/bin/env bash
# A sweep on all GPUs of this machine: as many replicas of TP GPUs each as there is room for.
#   [TP=2] launch/machine.sh --models all [any flag of bias-eval sweep]
set -euo pipefail
tp=${TP:-1}
if [[ ! $tp =~ ^[1-9][0-9]*$ ]]; then
  echo "error: TP must be a whole number of at least 1, not '$tp'" >&2
  exit 2
fi

if [ -n "${CUDA_VISIBLE_DEVICES+set}" ]; then # an empty list, or -1, hides every GPU
  gpus=$(tr ',' '\n' <<<"$CUDA_VISIBLE_DEVICES" | grep -c '^[^-]' || true)
else
  gpus=$(nvidia-smi --list-gpus 2>/dev/null | grep -c '^GPU' || true)
fi
if ((gpus < tp)); then
  echo "error: TP=$tp needs $tp GPU(s), but there are $gpus" >&2
  exit 2
fi
exec bias-eval sweep --tp "$tp" --replicas $((gpus / tp)) "$@"
