"""Real daemons, and small datasets made on the spot."""

import contextlib
import hashlib
import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from benchmarks.harness import sampled
from prefetchd import DaemonUnavailable
from prefetchd.cli.bench.footprint import footprint
from prefetchd_client.session.status import read_status
from tests import warm

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
PREFETCHD = [sys.executable, "-m", "prefetchd"]
PATIENCE = 90
"""Seconds to wait for what must happen. Only a failing test waits so long."""


def wait_until(condition, timeout=PATIENCE):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


def outlasting(error, action):
    """The action's result, once it no longer raises this error."""

    def attempt():
        with contextlib.suppress(error):
            return [action()]

    return wait_until(attempt)[0]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def python(code, *arguments, **options):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)


def torchrun(*imported):
    """Launches two ranks. If modules are named, it imports them once and forks the ranks."""
    options = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    if not imported:
        return [sys.executable, "-m", "torch.distributed.run", *options]
    code = f"import {', '.join(imported)}, torch.distributed.run; torch.distributed.run.main()"
    return [sys.executable, "-c", code, *options, "--start-method=fork", "--run-path"]


def succeed(command, cwd):
    result = subprocess.run(command, capture_output=True, text=True, cwd=cwd)
    assert result.returncode == 0, result.stderr
    return result


class RunningDaemon:
    def __init__(self, directory, flags, under=(), program=PREFETCHD):
        self.directory = directory
        self._log = directory.with_suffix(".log")
        self._log.parent.mkdir(parents=True, exist_ok=True)
        with self._log.open("a") as log:
            command = [*under, *program, "--socket", directory, *flags]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            while not self._answers():
                assert self.process.poll() is None, self.log
                time.sleep(0.02)
        except BaseException:  # Such as the test's timeout.
            self.stop()
            raise

    def _answers(self):
        with contextlib.suppress(DaemonUnavailable):
            return read_status(self.directory, timeout=0)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    @property
    def log(self):
        return self._log.read_text()

    def status(self):
        return read_status(self.directory, timeout=PATIENCE)

    def stop(self):
        self.process.kill()
        self.process.wait()

    @staticmethod
    def stop_at(directory):
        with contextlib.suppress(DaemonUnavailable, psutil.NoSuchProcess):
            psutil.Process(read_status(directory, timeout=0).pid).kill()


def watched(daemon):
    """A forked Dataset's template and workers are children of this process, as the daemon is."""
    others = footprint(os.getpid()) - footprint(daemon.process.pid)
    return sampled(lambda: footprint(os.getpid()) - others, every=0.05)


def shared_daemon(folder, *imported):
    """For the tests that do it no harm. Its templates have these modules already."""
    program = warm.command("prefetchd.worker.images", *imported)
    return RunningDaemon(folder / "daemon", ["--workers", "2"], program=program)


def picture(width, height, seed=0):
    """Smooth colour with some fine detail, like a photograph."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(30, 226, (6, 6, 3), np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.BICUBIC), int)
    return Image.fromarray((smooth + rng.integers(-15, 16, smooth.shape)).clip(0, 255).astype("u1"))


def make_coco(folder, count):
    """Image i has the id 100 + i and i % 4 boxes."""
    rng = np.random.default_rng(count)
    (folder / "images").mkdir(parents=True)
    images, annotations = [], []
    for i in range(count):
        width, height = rng.integers(60, 200, 2).tolist()
        picture(width, height, i).save(folder / "images" / f"{i}.jpg", quality=90)
        images.append({"id": 100 + i, "file_name": f"{i}.jpg", "width": width, "height": height})
        for k in range(i % 4):
            box = rng.uniform(2, 29, 4).round(2).tolist()
            annotations.append({"image_id": 100 + i, "category_id": 3 + 2 * k, "bbox": box})
    categories = [{"id": 7, "name": "c"}, {"id": 3, "name": "a"}, {"id": 5, "name": "b"}]
    path = folder / "instances.json"
    document = {"images": images, "annotations": annotations[::-1], "categories": categories}
    path.write_text(json.dumps(document))
    return path


def make_folders(folder, classes):
    for name, count in classes.items():
        (folder / name).mkdir(parents=True)
        for i in range(count):
            picture(40 + i, 30, i).save(folder / name / f"{i}.jpg")
    return folder


def digest(batch):
    tensors = [batch.images, batch.indices, batch.sizes, batch.matrices]
    tensors += [value for target in batch.targets or () for value in target.values()]
    return hashlib.sha256(b"".join(tensor.numpy().tobytes() for tensor in tensors)).hexdigest()


def in_ring(tensor):
    with open("/proc/self/maps") as maps:
        spans = [line.split()[0].split("-") for line in maps if "prefetchd-ring" in line]
    return any(int(low, 16) <= tensor.data_ptr() < int(high, 16) for low, high in spans)
