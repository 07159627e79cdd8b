#!/bin/bash
# One task on each node runs torchrun under prefetchd, so train.py needs no change.
#   sbatch deploy/train.slurm train.py [its arguments]
#SBATCH --job-name=train
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --mem=96G
#SBATCH --time=24:00:00
set -euo pipefail

# With no socket named, the daemon's directory is this step's own, and it ends with the step.
unset PREFETCHD_SOCKET
# Its workers share --cpus-per-task with the ranks, and take what those leave of --mem.

# Or restarted ranks may read the addresses of the dead ones from torchrun's store.
export TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")

# Some releases of srun do not take --cpus-per-task from sbatch.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=1 \
    prefetchd run -- \
    torchrun --nnodes="$SLURM_JOB_NUM_NODES" --nproc-per-node=gpu --max-restarts=3 \
    --rdzv-backend=c10d --rdzv-id="$SLURM_JOB_ID" \
    --rdzv-endpoint="${nodes[0]}:$((20000 + SLURM_JOB_ID % 10000))" \
    "$@"
