#!/usr/bin/env bash
# Two Ray nodes of one CPU each, in network namespaces with no way out. A trial's two workers span
# them, only the first can see the data and the encoder, and the result must equal one worker's.
#
#   sudo env PATH="$PWD/.venv/bin:$PATH" cluster/two_nodes.sh    # Linux, with iproute2
set -euo pipefail

if [[ "${1:-}" != inside ]]; then
  work=$(mktemp -d -p /var/tmp)
  trap 'rm -rf "$work"' EXIT
  # Every process, mount and interface below ends with these namespaces.
  unshare --net --mount --pid --fork --kill-child --mount-proc "$0" inside "$work"
  exit
fi

work=$2
repository=$(cd "$(dirname "$0")/.." && pwd)
cd "$work"
mkdir private shared home-1 home-2
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex())')
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ HF_HUB_OFFLINE=1
export PYTHONPATH=$repository:$repository/tests
unset RAY_ADDRESS RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER GLOO_SOCKET_IFNAME

mount -t tmpfs none /run
ip link add wire-1 type veth peer name wire-2
for node in 1 2; do
  ip netns add node-$node
  ip link set wire-$node netns node-$node
  ip -n node-$node address add 10.77.0.$node/24 dev wire-$node
  ip -n node-$node link set wire-$node up
  ip -n node-$node link set lo up
  # With this file Ray asks no cloud metadata address.
  echo 'provider: {type: local}' >home-$node/ray_bootstrap_config.yaml
done
on() { ip netns exec "node-$1" env HOME="$work/home-$1" TMPDIR="/run/tmp-$1" RAY_TMPDIR=/run/tmp-1 "${@:2}"; }
mkdir /run/tmp-1 /run/tmp-2

python -c 'from pathlib import Path; from support import write_bert, write_tasks
write_bert(Path("private/bert"), write_tasks(Path("private")).parent)' 2>/dev/null
cat >private/sweep.yaml <<'YAML'
tasks: small.yaml
trial: {encoder: bert, epochs: 2, optimizer: sgd, lr: 0.1, dropout: 0, encoder_dropout: 0,
        precision: fp32, balancing: pcgrad}
workers: {per_trial: 2}
YAML

on 1 ray start --head --node-ip-address 10.77.0.1 --num-cpus 1 --include-dashboard false >/dev/null
# Empty folders cover the first node's files, and its temporary folder.
on 2 bash -c "mount -t tmpfs none private && mount -t tmpfs none /run/tmp-1 &&
  ray start --address 10.77.0.1:6379 --node-ip-address 10.77.0.2 --num-cpus 1" >/dev/null

on 1 python -m orchestrator.sweep private/sweep.yaml --address 10.77.0.1:6379 --out shared/run ||
  { tail -40 shared/run/sweep.log; exit 1; }

python - <<'PYTHON'
from offline import OfflineSweep
from support import distance, saved_weights

OfflineSweep("private/sweep.yaml", out="alone").train()
gap = distance(saved_weights("shared/run/best"), saved_weights("alone/best"))
print(f"Two nodes against one process: the weights differ by at most {gap:.1e}.")
assert gap < 1e-5
PYTHON
