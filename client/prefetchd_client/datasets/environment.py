"""The rank's surroundings as its workers get them: all that is not peculiar to one rank."""

from __future__ import annotations

import os
import re
import sys

from prefetchd_client.wire.address import child_environment
from prefetchd_client.wire.datasets import Description
from prefetchd_client.wire.messages import Runtime
from prefetchd_client.wire.sides import python_version

_PER_RANK = re.compile(
    r"(\w+_)?(RANK|WORLD_SIZE|VISIBLE_DEVICES)|MASTER_(ADDR|PORT)|GPU_DEVICE_ORDINAL|_|SHLVL|OLDPWD"
    r"|(TORCHELASTIC|OMPI|PMI|PMIX|MPI|HYDRA|NCCL|KMP|__KMP|SLURM_CPU_BIND|SLURM_MEM_BIND)_?\w*"
    r"|SLURM_(PROCID|LOCALID|TASK_PID|GTIDS|STEP_GPUS)|TORCHINDUCTOR_CACHE_DIR|PYTEST_CURRENT_TEST"
)
_RANK_FLAG = re.compile(r"--local[-_]rank=\d+")


def runtime() -> Runtime:
    env = {k: v for k, v in sorted(child_environment().items()) if not _PER_RANK.fullmatch(k)}
    # Importing OpenCV lengthens this, once more in a rank that another rank has launched.
    if paths := env.get("LD_LIBRARY_PATH"):
        env["LD_LIBRARY_PATH"] = os.pathsep.join(dict.fromkeys(paths.split(os.pathsep)))
    return Runtime(sys.executable, env, python_version())


def description(digest: bytes = b"") -> Description:
    return Description(digest, os.getcwd(), import_path(), arguments())


def import_path() -> list[str]:
    """Less the scratch folder that torch.distributed makes for itself in each process."""
    scratch = getattr(sys.modules.get("torch.distributed.nn.jit.instantiator"), "_TEMP_DIR", None)
    paths = dict.fromkeys(os.path.abspath(path) for path in sys.path)
    return [path for path in paths if path != getattr(scratch, "name", None)]


def arguments() -> list[str]:
    """For modules that parse the command line as they are imported."""
    script, *rest = sys.argv or [""]
    return [os.path.abspath(script), *(a for a in rest if not _RANK_FLAG.fullmatch(a))]
