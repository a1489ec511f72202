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
#SBATCH --open-mode=append
set -euo pipefail
tp=${TP:-1}
nodes=${SLURM_JOB_NUM_NODES:?submit this script with sbatch}
head=$SLURMD_NODENAME # Slurm's name for the node that runs this script, which need not be its host name
gpus=${SLURM_GPUS_ON_NODE:-0}
port=${RAY_PORT:-$((20000 + SLURM_JOB_ID % 10000))}
patience=${RAY_START_SECONDS:-300}

if [[ ! $tp =~ ^[1-9][0-9]*$ ]]; then
  echo "error: TP must be a whole number of at least 1, not '$tp'" >&2
  exit 2
elif ((gpus >= tp)); then
  replicas=$((nodes * (gpus / tp)))
elif ((tp == 1)); then
  replicas=$nodes # on CPUs
else
  echo "error: TP=$tp needs $tp GPUs on each node, but there are $gpus: raise --gpus-per-node" >&2
  exit 2
fi

# Only this job's processes can join the cluster.
RAY_AUTH_TOKEN=$(python3 -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0

# on COUNT [srun's flags] COMMAND runs the command once on each of COUNT nodes.
# A step does not always inherit the job's cores (Slurm 22.05) or its environment (sbatch --export).
on() {
  srun --nodes "$1" --ntasks "$1" --cpus-per-task "$SLURM_CPUS_PER_TASK" --export ALL "${@:2}"
}

# Ask another node where this one is. Here, the host name may resolve to a loopback address such as 127.0.1.1.
witness=(--nodelist "$head")
if ((nodes > 1)); then witness=(--exclude "$head"); fi
ip=$(on 1 "${witness[@]}" printenv SLURM_LAUNCH_NODE_IPADDR)
address=$ip:$port

# This is `ray` without two servers that a sweep does not need and that no flag reliably leaves out. The API server
# queries the cloud providers' metadata addresses even with usage statistics off; the client server takes a fixed port.
lean_ray='
from unittest.mock import patch
from ray._private.node import Node
from ray.scripts.scripts import main

with patch.object(Node, "start_api_server"), patch.object(Node, "start_ray_client_server"):
    main()
'
# Ray's fixed ports would clash with those of another job on the same node.
node_flags=(--num-cpus "$SLURM_CPUS_PER_TASK" --num-gpus "$gpus" --block
  --min-worker-port 0 --max-worker-port 0 --dashboard-agent-listen-port 0)

wait_for_nodes() {
  timeout "$patience" python3 - "$ip" "$port" "$1" <<'PYTHON' &
import socket, sys, time
import ray

ip, port, count = sys.argv[1:]
while True:
    try:
        socket.create_connection((ip, port)).close()
        break
    except OSError:
        time.sleep(0.5)
ray.init(f"{ip}:{port}", logging_level="error")
while sum(node["Alive"] for node in ray.nodes()) < int(count):
    time.sleep(0.5)
PYTHON
  if ! wait -n; then # a step that fails ends the wait too
    echo "error: the Ray cluster at $address did not form: a step failed above, or $patience s were too few" \
      "(RAY_START_SECONDS)" >&2
    exit 1
  fi
}

# Slurm ends these steps when the script ends.
on 1 --nodelist "$head" python3 -c "$lean_ray" start --head --node-ip-address "$ip" --port "$port" \
  --include-dashboard false "${node_flags[@]}" &
wait_for_nodes 1
if ((nodes > 1)); then
  on $((nodes - 1)) --exclude "$head" --kill-on-bad-exit=0 ray start --address "$address" "${node_flags[@]}" &
  wait_for_nodes "$nodes"
fi

# The flags name the run's folder. The address changes from job to job, so as a flag it would keep a job from resuming.
RAY_ADDRESS=$address bias-eval sweep --ray-address auto --tp "$tp" --replicas "$replicas" "$@"
