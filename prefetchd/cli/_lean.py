"""Lets a command that lasts as long as a job drop what parsing its arguments has imported.

Typer takes 6 MiB, and 15 where it finds pydantic, which Python cannot give back. So the process
replaces itself with the same command line, and is handed the parsed call.
"""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Callable
from typing import ParamSpec

from prefetchd.system import linux

P = ParamSpec("P")
_CALL = "_PREFETCHD_PARSED_CALL"  # The descriptor of a file that holds it.


def call_lean(function: Callable[P, None], *arguments: P.args, **options: P.kwargs) -> None:
    """Call a module's function with these arguments, which must be picklable, in a new Python.

    The function's module should not import Typer. If another program runs this command, the call
    is made here.
    """
    python_words = sys.orig_argv[: len(sys.orig_argv) - len(sys.argv) + 1]
    if os.path.basename(python_words[-1]) != "prefetchd":
        function(*arguments, **options)
        return
    file = linux.memory_file("prefetchd-call")
    pickle.dump((function, arguments, options), file)
    file.seek(0)
    os.set_inheritable(file.fileno(), True)
    command = [sys.executable, *sys.orig_argv[1:]]
    os.execve(sys.executable, command, os.environ | {_CALL: str(file.fileno())})


def resume_call() -> bool:
    """Make the call that this process was started for. Return False if there is none."""
    if (descriptor := os.environ.pop(_CALL, None)) is None:
        return False
    with open(int(descriptor), "rb") as file:
        function, arguments, options = pickle.load(file)
    function(*arguments, **options)
    return True
