#!/bin/bash
# Trains on one GPU node, with Dask workers on two CPU nodes of the same heterogeneous job.
# All nodes need this environment, the code and the images at the same paths. See docs/cluster.md.
#SBATCH --nodes=1 --gpus-per-node=8 --cpus-per-task=16 --mem=128G
#SBATCH hetjob
#SBATCH --nodes=2 --ntasks-per-node=1 --cpus-per-task=32 --mem=64G
set -euo pipefail

# One certificate for this job alone, in a folder that the nodes share and only you can read.
keys=$(mktemp -d "$HOME/.prefetchd-tls.XXXXXX")
trap 'rm -rf "$keys"' EXIT
openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=dask \
  -out "$keys/cert.pem" -keyout "$keys/key.pem"
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
export DASK_DISTRIBUTED__COMM__TLS__CA_FILE="$keys/cert.pem"
for role in SCHEDULER WORKER CLIENT; do
  export "DASK_DISTRIBUTED__COMM__TLS__${role}__CERT=$keys/cert.pem"
  export "DASK_DISTRIBUTED__COMM__TLS__${role}__KEY=$keys/key.pem"
done

scheduler="tls://$(hostname):8786"
listen=(--protocol tls --no-dashboard --dashboard-address 127.0.0.1:0)
dask scheduler --host "$(hostname)" --port 8786 "${listen[@]}" &
# Some releases of srun do not take --cpus-per-task from sbatch.
# shellcheck disable=SC2016  # Each node fills in its own name.
srun --het-group=1 --cpus-per-task=32 bash -c 'dask worker --host "$(hostname)" "$@"' worker \
  "$scheduler" --nworkers 32 --nthreads 1 "${listen[@]}" &

prefetchd --cluster "$scheduler" run -- torchrun --standalone --nproc-per-node 8 train.py
