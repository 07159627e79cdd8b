"""Installs prefetchd in a Python process once that has imported torch.

`prefetchd run` puts this folder on PYTHONPATH, so every Python below it runs this file at start-up,
whatever its version and whether or not it has prefetchd. So it imports next to nothing, has no
syntax that an old Python lacks, and then runs the `sitecustomize` that it hides.
"""

import os
import sys

BENCH = "_PREFETCHD_BENCH"  # Set in a job that `prefetchd bench` runs.

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any  # noqa: F401


class TorchWatcher:
    """An import finder that finds nothing itself, and acts once torch has been imported."""

    busy = False

    def find_spec(self, name, path=None, target=None):
        # type: (str, Any, Any) -> Any
        if name != "torch" or self.busy:
            return None
        from importlib.util import find_spec

        self.busy = True
        try:
            spec = find_spec(name)  # type: Any
        finally:
            self.busy = False
        if spec is not None and hasattr(spec.loader, "exec_module"):
            self._follow(spec.loader)
        return spec

    def _follow(self, loader):
        # type: (Any) -> None
        execute = loader.exec_module

        def execute_and_install(module):
            # type: (Any) -> None
            loader.exec_module = execute
            execute(module)
            if self in sys.meta_path:
                sys.meta_path.remove(self)
            try:
                from prefetchd.integrations.hook import install_from_environment
            except (ImportError, SyntaxError):  # Another Python, without prefetchd.
                if BENCH in os.environ:  # Nothing would halt the job before it trains.
                    sys.exit("prefetchd is not installed for " + sys.executable)
                return
            install_from_environment()
            if BENCH in os.environ:
                __import__("prefetchd.cli.bench.job.probe", fromlist=["attach"]).attach()

        loader.exec_module = execute_and_install


def _run_the_hidden_one():
    # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [path for path in sys.path if os.path.abspath(path) != here]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)
        sys.modules.setdefault("_prefetchd_startup", ours)  # Old Pythons clear a dropped module.


if __name__ == "sitecustomize":
    if sys.version_info >= (3, 10):  # noqa: UP036
        sys.meta_path.insert(0, TorchWatcher())
    _run_the_hidden_one()
