"""`prefetchd demo`: train a small detector on two ranks, and then compare an unchanged script."""

from __future__ import annotations

import os
import shlex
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
_SCRIPT = Path(__file__).with_name("classify.py")


def demo(
    context: typer.Context,
    path: Annotated[
        str | None,
        typer.Argument(help="A dataset with boxes. Without one, images are drawn."),
    ] = None,
    images: shared.Images = None,
    split: shared.Split = None,
    steps: Annotated[int, typer.Option(min=2, help="Training steps.")] = 400,
    compare: Annotated[
        bool, typer.Option(help="Then run `prefetchd bench` on an ordinary script.")
    ] = True,
) -> None:
    """Train a small detector on two ranks, and compare a script with and without prefetchd."""
    from prefetchd.cli.demo.photos import copy_photos, draw_photos
    from prefetchd.cli.demo.shapes import draw_dataset
    from prefetchd.data.image_data import ImageData

    env = {"OMP_NUM_THREADS": "1", **os.environ, **shared.daemon_variables(context)}
    with tempfile.TemporaryDirectory(prefix="prefetchd-demo-") as scratch:
        drawn = path is None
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
        _run([*launcher, "-m", "prefetchd.cli.demo.train", *arguments], env)
        if not compare:
            return
        print("\nNow a script that knows nothing of prefetchd, with and without it:", flush=True)
        photos = Path(scratch, "photos")
        if drawn:
            draw_photos(photos)
        else:
            copy_photos(data._catalog, photos)
        bench = ["bench", "--", sys.executable, str(_SCRIPT), str(photos)]
        print(f"$ prefetchd {shlex.join(bench)}", flush=True)
        _run([sys.executable, "-m", "prefetchd", *bench], env)


def _run(command: list[str], env: dict[str, str]) -> None:
    """Pass on a signal to stop, and exit if the command fails."""
    with subprocess.Popen(command, env=env) as process:
        stops = signal.SIGTERM, signal.SIGINT
        handlers = [signal.signal(number, lambda *_: process.terminate()) for number in stops]
    for number, handler in zip(stops, handlers, strict=True):
        signal.signal(number, handler)
    if process.returncode:
        raise typer.Exit(process.returncode)
