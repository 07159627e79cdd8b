"""`prefetchd demo`: train a small detector on two ranks."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from prefetchd.cli import _options as shared
from prefetchd_client.errors import DataError

_RANKS = 2


def demo(
    context: typer.Context,
    path: Annotated[
        str | None,
        typer.Argument(help="A dataset with boxes. Without one, images are drawn."),
    ] = None,
    images: shared.Images = None,
    split: shared.Split = None,
    steps: Annotated[int, typer.Option(min=2, help="Training steps.")] = 400,
) -> None:
    """Train a small detector on two ranks, fed by one daemon."""
    from prefetchd.cli.demo.shapes import draw_dataset
    from prefetchd.data.image_data import ImageData

    env = {"OMP_NUM_THREADS": "1", **os.environ, **shared.daemon_variables(context)}
    with tempfile.TemporaryDirectory(prefix="prefetchd-demo-") as scratch:
        if path is None:
            print("Drawing images of shapes", flush=True)
            path = str(draw_dataset(Path(scratch)))
        # A mistake in the path is reported here, once, and not as two ranks' tracebacks.
        data = ImageData(path, [], **shared.dataset_options(context))
        if not data._catalog.has_boxes:
            raise DataError(
                f"{data._origin.path} has no boxes, and the demo trains a detector. Give a dataset "
                "that has some, or no path."
            )
        print(f"Starting {_RANKS} ranks", flush=True)
        launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
        launcher += ["--local-addr=127.0.0.1", f"--nproc-per-node={_RANKS}"]
        arguments = [path, images or "", split or "", str(steps)]
        command = [*launcher, "-m", "prefetchd.cli.demo.train", *arguments]
        with subprocess.Popen(command, env=env) as ranks:
            signal.signal(signal.SIGTERM, lambda *_: ranks.terminate())
            signal.signal(signal.SIGINT, lambda *_: ranks.terminate())
        raise typer.Exit(ranks.returncode)
