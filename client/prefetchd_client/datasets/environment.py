"""The rank's surroundings as its workers get them: all that is not peculiar to one rank."""

from __future__ import annotations

import os
import re
import sys

from prefetchd_client.protocol.datasets import Surroundings
from prefetchd_client.protocol.directories import child_environment
from prefetchd_client.protocol.messages import Runtime
from prefetchd_client.protocol.sides import python_version

_PER_RANK = re.compile(
    # torchrun, Lightning, Accelerate and DeepSpeed
    r"(LOCAL_|NODE_|GROUP_|ROLE_|GLOBAL_|CROSS_)?RANK|(LOCAL_|GROUP_|ROLE_)?WORLD_SIZE"
    r"|MASTER_(ADDR|PORT)|TORCHELASTIC_(ERROR_FILE|RUN_ID|RESTART_COUNT)"
    # Slurm, MPI and Horovod
    r"|SLURM_(PROCID|LOCALID|TASK_PID|GTIDS|STEP_GPUS|(CPU|MEM)_BIND(_LIST|_TYPE|_VERBOSE)?)"
    r"|OMPI_(COMM_WORLD|MCA|FIRST)_\w+|PMIX_\w+|PMI_(RANK|SIZE|FD|ID|PORT)|HYDRA_CONTROL_FD"
    r"|MPI_LOCAL(RANKID|NRANKS)|MV2_COMM_WORLD_\w+|HOROVOD_(LOCAL_|CROSS_)?RANK"
    # Each rank's GPU
    r"|(CUDA|NVIDIA|HIP|ROCR)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL"
    # What libraries and shells set for themselves
    r"|__KMP_REGISTERED_LIB_\w+|KMP_(DUPLICATE_LIB_OK|INIT_AT_FORK)|TORCHINDUCTOR_CACHE_DIR"
    r"|PYTEST_CURRENT_TEST|_|SHLVL|OLDPWD"
)
_RANK_FLAG = re.compile(r"--local[-_]rank=\d+")


def runtime() -> Runtime:
    env = {k: v for k, v in sorted(child_environment().items()) if not _PER_RANK.fullmatch(k)}
    # Importing OpenCV lengthens this, once more in a rank that another rank has launched.
    if paths := env.get("LD_LIBRARY_PATH"):
        env["LD_LIBRARY_PATH"] = os.pathsep.join(dict.fromkeys(paths.split(os.pathsep)))
    return Runtime(sys.executable, env, python_version())


def surroundings(digest: bytes = b"") -> Surroundings:
    return Surroundings(digest, os.getcwd(), import_path(), arguments())


def import_path() -> list[str]:
    """Return `sys.path`, without the scratch folder that torch.distributed adds to it."""
    scratch = getattr(sys.modules.get("torch.distributed.nn.jit.instantiator"), "_TEMP_DIR", None)
    paths = dict.fromkeys(os.path.abspath(path) for path in sys.path)
    return [path for path in paths if path != getattr(scratch, "name", None)]


def arguments() -> list[str]:
    """Return `sys.argv` without the rank's flag, for modules that parse it when imported."""
    script, *rest = sys.argv or [""]
    return [os.path.abspath(script), *(a for a in rest if not _RANK_FLAG.fullmatch(a))]
