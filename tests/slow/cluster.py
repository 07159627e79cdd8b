"""A real Dask cluster with TLS, and a node that uses it, each in a network namespace of its own."""

import contextlib
import os
import subprocess
import sys
import uuid

import psutil

NODE, CLUSTER = "10.77.0.1", "10.77.0.2"
ADDRESS = f"tls://{CLUSTER}:8786"


class Cluster:
    """The two namespaces are joined by one veth pair, and by nothing to this machine."""

    def __init__(self, folder):
        self._folder, self._stack = folder, contextlib.ExitStack()
        self._node, self._cluster = (f"prefetchd-{uuid.uuid4().hex[:8]}" for _ in range(2))
        certificate, key = str(folder / "cluster.pem"), str(folder / "cluster.key")
        request = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=cluster"
        subprocess.run(
            [*request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True
        )
        tls = {"CA_FILE": certificate}
        for role in ("SCHEDULER", "WORKER", "CLIENT"):
            tls |= {f"{role}__CERT": certificate, f"{role}__KEY": key}
        self.variables = {
            f"DASK_DISTRIBUTED__COMM__TLS__{name}": path for name, path in tls.items()
        }
        self.on_the_node = ["nsenter", f"--net=/run/netns/{self._node}"]

    def __enter__(self):
        for namespace in (self._node, self._cluster):
            self._ip("netns", "add", namespace)
            self._stack.callback(self._ip, "netns", "delete", namespace)
        self._ip(
            *f"-n {self._node} link add wire type veth peer wire netns {self._cluster}".split()
        )
        for namespace, host in ((self._node, NODE), (self._cluster, CLUSTER)):
            self._ip("-n", namespace, "address", "add", f"{host}/30", "dev", "wire")
            for link in ("lo", "wire"):
                self._ip("-n", namespace, "link", "set", link, "up")
        return self

    def __exit__(self, *_):
        self._stack.close()

    def set_wire(self, state):
        self._ip("-n", self._cluster, "link", "set", "wire", state)

    def start_scheduler(self):
        return self._dask("scheduler", "--port", "8786")

    def start_worker(self):
        return self._dask(
            "worker", ADDRESS, "--nthreads", "2", "--no-nanny", "--local-directory", self._folder
        )

    def _dask(self, *arguments):
        listeners = (
            f"--host {CLUSTER} --protocol tls --no-dashboard --dashboard-address {CLUSTER}:0"
        )
        command = ["ip", "netns", "exec", self._cluster, sys.executable, "-m", "dask"]
        command += [*arguments, *listeners.split()]
        with (self._folder / "dask.log").open("a") as log:
            process = subprocess.Popen(
                command, env=os.environ | self.variables, stderr=log, cwd=self._folder
            )
        self._stack.callback(kill, process)
        return process

    def _ip(self, *arguments):
        subprocess.run(["ip", *arguments], check=True)


def kill(process):
    """Kill a process and all that it has started, as when its machine is lost."""
    with contextlib.suppress(psutil.NoSuchProcess):
        children = psutil.Process(process.pid).children(True) if process.poll() is None else []
        for victim in (*children, process):
            victim.kill()
    process.wait()
