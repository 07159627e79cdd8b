"""A Dask scheduler and one worker, on loopback."""

import os
import socket
import sys
import time

_HOST = "127.0.0.1"
_DOWN_FOR = 10.0  # Seconds, so that the node has to do without it for a while.
_LISTENERS = "--host", _HOST, "--no-dashboard", "--dashboard-address", f"{_HOST}:0"
# Dask's own monitors would wake a thousand times a second, on a machine that is short of CPUs.
_QUIET = {
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__GIL__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "500ms",
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
}


class Cluster:
    """Starts each again a while after it has ended. `fork` runs a function in a child."""

    def __init__(self, folder, fork):
        self._fork, self._variables = fork, _QUIET | {"DASK_TEMPORARY_DIRECTORY": str(folder)}
        # This socket never listens. It keeps other programs off the port between two schedulers.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind((_HOST, 0))
        port = self._reservation.getsockname()[1]
        self.address = f"tcp://{_HOST}:{port}"
        self._arguments = {
            "Dask scheduler": ["scheduler", "--port", str(port)],
            "Dask worker": ["worker", self.address, "--nthreads", "1", "--no-nanny"],
        }
        self.roles = {}  # By pid.
        self._down_until = 0.0

    def keep_running(self, ended):
        """`ended` are the pids that have been reaped since the last call."""
        for pid in self.roles.keys() & ended:
            del self.roles[pid]
            self._down_until = time.monotonic() + _DOWN_FOR
        if time.monotonic() >= self._down_until:
            for role in self._arguments.keys() - self.roles.values():
                self.roles[self._start(self._arguments[role])] = role

    def _start(self, arguments):
        command = [sys.executable, "-m", "dask", *arguments, *_LISTENERS]
        return self._fork(lambda: os.execve(command[0], command, os.environ | self._variables))
