#!/usr/bin/env bash
# A sweep on a Ray cluster that this job forms from its nodes. Submit it from a folder that all nodes see.
#   [TP=2] sbatch [--nodes 4] launch/slurm.sbatch --models all [any flag of bias-eval sweep]
#SBATCH --job-name=bias-eval
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=02:00:00
#SBATCH --requeue
set -euo pipefail
tp=${TP:-1}
nodes=$SLURM_JOB_NUM_NODES
gpus=$SLURM_GPUS_ON_NODE
port=${RAY_PORT:-$((20000 + SLURM_JOB_ID % 10000))}

# Only this job's processes can join the cluster.
RAY_AUTH_TOKEN=$(python3 -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_USAGE_STATS_ENABLED=0

head=$(hostname --short) # the batch script runs on the first node
address=$(getent ahostsv4 "$head" | awk 'NR == 1 { print $1 }'):$port
resources=(--num-cpus "$SLURM_CPUS_PER_TASK" --num-gpus "$gpus" --block)

wait_for() {
  for _ in $(seq 60); do
    if "$@" >/dev/null 2>&1; then return; fi
    sleep 5
  done
  echo "error: the Ray cluster at $address did not form" >&2
  exit 1
}
has_nodes() {
  python3 -c 'import ray, sys; ray.init(sys.argv[1]); sys.exit(sum(n["Alive"] for n in ray.nodes()) < int(sys.argv[2]))' \
    "$address" "$1"
}

# Slurm ends these steps when the script ends.
srun --nodes 1 --ntasks 1 --nodelist "$head" \
  ray start --head --node-ip-address "${address%:*}" --port "$port" --include-dashboard false "${resources[@]}" &
wait_for has_nodes 1
if ((nodes > 1)); then
  srun --nodes $((nodes - 1)) --ntasks $((nodes - 1)) --exclude "$head" --kill-on-bad-exit=0 \
    ray start --address "$address" "${resources[@]}" &
  wait_for has_nodes "$nodes"
fi

bias-eval sweep --ray-address "$address" --tp "$tp" --replicas $((nodes * (gpus / tp))) "$@"
