"""Runs a daemon whose templates are forks of it, with their imports done, and not new Pythons.

    python tests/warm.py MODULE,MODULE... [DAEMON OPTIONS]

Imports take a second for each ImageData and five for each pickle, and the tests open hundreds. Only
the shared daemons are run so. Those of `start_daemon` and `default_socket` are as a user's.
"""

import gc
import importlib
import logging
import os
import posix
import runpy
import signal
import sys
import traceback
import warnings

TEMPLATE = "prefetchd.worker.template"
THREADS = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"
# What a daemon gives its templates, and Python or a library reads only as it starts.
AT_START = dict.fromkeys(THREADS, "1") | {
    "CUDA_VISIBLE_DEVICES": "",
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",
}


def command(*modules):
    settings = (f"{name}={value}" for name, value in AT_START.items())
    return ["env", *settings, sys.executable, __file__, ",".join(modules)]


def read_at_start(env):
    return {name: env[name] for name in env if name in AT_START or name.startswith("PYTHON")}


def spawn(path, arguments, env, *, file_actions):
    is_template = arguments[:3] == [sys.executable, "-m", TEMPLATE]
    if not is_template or read_at_start(env) != read_at_start(os.environ):
        return posix.posix_spawn(path, arguments, env, file_actions=file_actions)
    closed, held = os.pipe()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # On forking with threads.
        pid = os.fork()
    if not pid:
        try:
            leave_the_daemon(env, file_actions, held)
            sys.argv[1:] = arguments[3:]
            runpy.run_module(TEMPLATE, run_name="__main__", alter_sys=True)
        except BaseException:
            traceback.print_exc()
        os._exit(1)
    os.close(held)
    os.read(closed, 1)  # A real spawn too returns only once the child has none of our files.
    os.close(closed)
    return pid


def leave_the_daemon(env, file_actions, last):
    gc.freeze()  # The daemon's garbage would close descriptors whose numbers have been reused.
    os.posix_spawn = posix.posix_spawn
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    logging.basicConfig(level=logging.WARNING, handlers=[], force=True)
    os.environ.clear()
    os.environ.update(env)
    for _, ours, theirs in file_actions:
        os.dup2(ours, theirs)
    os.closerange(3, last)
    os.closerange(last + 1, max(map(int, os.listdir("/proc/self/fd"))) + 1)
    os.close(last)


if __name__ == "__main__":
    sys.path[0] = os.getcwd()  # As under `python -m`.
    gc.disable()
    for name in (TEMPLATE, *sys.argv.pop(1).split(",")):
        importlib.import_module(name)
    del sys.modules[TEMPLATE]
    gc.freeze()
    gc.enable()
    os.posix_spawn = spawn
    runpy.run_module("prefetchd", run_name="__main__")
