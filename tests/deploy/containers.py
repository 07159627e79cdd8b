"""Runs the compose file's services in namespaces, with this Python in place of the image."""

import contextlib
import os
import re
import shlex
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import psutil
import yaml

from tests.support import ROOT

DEPLOY = ROOT / "deploy"
_UNSHARE = ["unshare", "--mount", "--pid", "--ipc", "--net", "--fork"]
_SYSTEM = ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc"]
# What `ip link set lo up` does.
_LOOPBACK_UP = (
    "import fcntl, socket, struct; "
    "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 1))"
)


def allowed():
    """It takes root, to be several users."""
    try:
        probe = subprocess.run([*_UNSHARE, "--mount-proc", "setpriv", "-V"], capture_output=True)
    except FileNotFoundError:
        return False
    return os.geteuid() == 0 and probe.returncode == 0


def services(**variables):
    text = (DEPLOY / "docker-compose.yml").read_text()
    text = re.sub(r"\$\{(\w+):-(.*?)\}", lambda m: str(variables.get(m[1], m[2])), text)
    return yaml.safe_load(text)["services"]


class Project:
    """Containers that share nothing but their services' volumes."""

    def __init__(self, folder, **variables):
        self.services = services(**variables)
        self._folder = folder
        self._started = []

    def start(self, name, command=None, user=None, files=None):
        """`files` maps paths in the container to what is mounted there."""
        service = self.services[name]
        root = self._folder / f"root{len(self._started)}"
        root.mkdir()
        torch = Path(find_spec("torch").origin).parent
        image = [*_SYSTEM, sys.base_prefix, sys.prefix, torch.parent]
        image += [ROOT / "prefetchd", ROOT / "client"]
        mounts = [(path, path, "ro") for path in dict.fromkeys(image) if os.path.exists(path)]
        mounts += [("/dev", "/dev", "rw"), *map(self._volume, service["volumes"])]
        mounts += [(source, target, "ro") for target, source in (files or {}).items()]
        steps = [["mount", "-t", "tmpfs", "-o", "mode=755", "image", root]]
        steps += [["mkdir", "-p", f"{root}/tmp", f"{root}/proc"], ["chmod", "1777", f"{root}/tmp"]]
        for source, target, mode in mounts:
            steps += [["mkdir", "-p", f"{root}{target}"]]
            steps += [["mount", "--bind", "-o", mode, source, f"{root}{target}"]]
        if service["build"]["target"] == "daemon":
            steps += [["mount", "-t", "tmpfs", "no-torch", f"{root}{torch}"]]
        steps += [["mount", "-t", "tmpfs", "-o", "size=64m", "shm", f"{root}/dev/shm"]]
        steps += [["mount", "-t", "proc", "proc", f"{root}/proc"]]
        steps += [[sys.executable, "-S", "-c", _LOOPBACK_UP]]
        inside = ["env", "--chdir", service.get("working_dir", "/")]
        steps += [["exec", "chroot", root, *inside, *self._as_user(service, user, command)]]
        script = " && ".join(shlex.join(map(str, step)) for step in steps)
        return self._run([*_UNSHARE, "sh", "-c", script], service)

    def is_healthy(self, name, container):
        """Runs the health check inside the container, as `docker exec` does."""
        assert container.poll() is None, container.stdout.read()
        service = self.services[name]
        _, *check = service["healthcheck"]["test"]
        for first in psutil.Process(container.pid).children():
            enter = [
                "nsenter",
                "--target",
                str(first.pid),
                "-m",
                "-p",
                "-i",
                "-n",
                "--root",
                "--wd",
            ]
            if first.uids().real:  # Its mounts are made.
                return self._run(enter + self._as_user(service, None, check), service).wait() == 0
        return False

    def down(self):
        for process in self._started:
            with process, contextlib.suppress(psutil.NoSuchProcess):
                if process.poll() is None:
                    # A container ends with its first process, which outlives a killed `unshare`.
                    for first in psutil.Process(process.pid).children():
                        first.kill()
                    process.kill()

    def _run(self, command, service):
        env = {
            "PATH": f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin",
            "PYTHONPATH": f"{ROOT}:{ROOT / 'client'}",
            "HOME": "/tmp",
            "USER": "prefetchd",
            **service["environment"],
        }
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        self._started.append(subprocess.Popen(command, env=env, **output))
        return self._started[-1]

    def _as_user(self, service, user, command):
        uid, gid = (user or service["user"]).split(":")
        switch = ["setpriv", "--reuid", uid, "--regid", gid, "--clear-groups"]
        return [*switch, *(command or service["command"])]

    def _volume(self, volume):
        if isinstance(volume, dict):
            return volume["source"], volume["target"], "ro" if volume.get("read_only") else "rw"
        name, target = volume.split(":")
        (self._folder / name).mkdir(exist_ok=True)
        (self._folder / name).chmod(0o1777)  # As the Dockerfile leaves it.
        return self._folder / name, target, "rw"
