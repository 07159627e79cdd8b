"""Each planted fault is named first. The loaders run here, on the shared daemon."""

import io
import itertools
import mmap
import os
import signal

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

import prefetchd
from prefetchd import ImageData, PrefetchClient, recipes
from prefetchd.cli._listener import DaemonListener
from prefetchd.profiling.job import report_on
from prefetchd.profiling.wording import profile_lines, show, summary_lines
from prefetchd_client.protocol.figures import RUN_VARIABLE
from prefetchd_client.session.status import running_daemon
from tests.profiling import planted
from tests.support import picture, wait_until
from tests.toys import Computed, Noisy


@pytest.fixture
def profile(daemon, on_the_shared_daemon, monkeypatch):
    """Returns a function that iterates a loader under a profile, and gives the report."""
    monkeypatch.setenv(RUN_VARIABLE, "a test")
    prefetchd.install(strict=True)
    listener = DaemonListener(running_daemon(daemon.directory, timeout=30))
    recording = listener.start_profile("a test", None)
    daemon.status()  # The daemon has heard the request once it answers a later one.

    def iterate(loader, step=lambda batch: None):
        for batch in loader:
            step(batch)
            listener.listen(0)
        daemon.status()
        while listener.listen(0):
            pass
        return report_on(recording.loaders())

    yield iterate
    listener.finish()
    prefetchd.uninstall()


def kinds(report):
    return [fault.kind for fault in report.faults]


def text_of(report):
    show([*profile_lines(report), *summary_lines(report)], text := io.StringIO())
    return text.getvalue()


@pytest.mark.parametrize(
    ("transform", "name", "file"),
    [
        (planted.with_v1, "ElasticTransform", "transforms/transforms.py"),
        (planted.with_v2, "ElasticTransform", "v2/_geometry.py"),
        (planted.with_albumentations, "GlassBlur", "blur/transforms.py"),
        (planted.with_function, "sharpen_slowly > burn", "planted.py"),
        (planted.with_class, "Denoise", "planted.py"),
    ],
)
def test_a_slow_transform(profile, transform, name, file):
    report = profile(DataLoader(planted.Pictures(transform()), 4, num_workers=1))
    first = report.loaders[0].steps[0]
    assert (first.name, first.file.endswith(file)) == (name, True), text_of(report)
    assert first.computing > 0.5
    assert sum(step.share for step in report.loaders[0].steps) == pytest.approx(1)


def test_what_a_worker_does_only_once_is_no_step(profile):
    report = profile(DataLoader(planted.Pictures(planted.with_a_slow_start()), 4, num_workers=1))
    assert report.loaders[0].steps[0].name == "Denoise", text_of(report)


def test_a_huge_file_whose_name_stays_text(profile, tmp_path):
    picture(32, 32).save(small := tmp_path / "small.png")
    huge = tmp_path / "pano\x1b[2J\n\udcff.png"
    Image.new("P", (7000, 7000)).save(huge, compress_level=1)
    files = [small] * 13 + [huge] + [small] * 10
    report = profile(DataLoader(planted.Files(files), 4, num_workers=2))
    slowest = report.loaders[0].slowest[0]
    assert (slowest.index, kinds(report)) == ("13", ["slow sample"])
    assert r"pano\x1b[2J\n\udcff.png" in report.faults[0].text
    assert "\x1b" not in text_of(report)


def test_a_line_of_getitem_is_named_by_what_it_calls(profile, tmp_path):
    picture(500, 500).save(file := tmp_path / "a.png", compress_level=1)
    report = profile(DataLoader(planted.Files([file] * 12), 4, num_workers=1))
    steps = {step.line: step for step in report.loaders[0].steps if "planted" in step.file}
    decoding = steps[planted.line_of("decodes")]
    assert "convert" in decoding.name
    assert decoding.decoding > decoding.share / 2
    assert "resize" in steps[decoding.line + 1].name


def test_slow_storage(profile):
    report = profile(DataLoader(Computed(48, planted.fetch), 4, num_workers=1))
    first = report.loaders[0].steps[0]
    assert (first.name, first.line) == ("fetch", planted.line_of("sleeps"))
    assert first.waiting > 0.7
    assert report.bottleneck.cause == "storage"
    assert "num_workers=4" in report.bottleneck.advice


def test_a_slow_collate(profile):
    report = profile(DataLoader(range(32), 4, num_workers=1, collate_fn=planted.pad_slowly))
    assert report.loaders[0].steps[0].name == "collate_fn: pad_slowly > burn"


@pytest.mark.parametrize(
    "make",
    [lambda size: np.ones(size, "u1"), lambda size: torch.ones(size, dtype=torch.uint8)],
    ids=["traced", "not traced"],
)
def test_a_leak_in_the_workers(profile, make):
    report = profile(DataLoader(planted.Hoarding(make), 4, num_workers=1))
    (loader,) = report.loaders
    assert kinds(report) == ["worker leak"]
    assert loader.worker_growth == pytest.approx(2**19, rel=0.5)
    assert (loader.leak.file, loader.leak.line) == (__file__, make.__code__.co_firstlineno)


def test_a_leak_in_the_rank(profile):
    kept = []

    def keep(_):
        kept.append(mmap.mmap(-1, 2**22, mmap.MAP_PRIVATE))  # The heap here has room to spare.
        kept[-1].write(bytes(2**22))

    report = profile(DataLoader(range(40), 1, num_workers=1), keep)
    assert kinds(report) == ["rank leak"]
    assert report.ranks[0].growth == pytest.approx(2**22, rel=0.5)


def test_a_healthy_job_is_told_so_and_keeps_its_batches_and_shares_its_lanes(profile, daemon):
    def loader():
        return DataLoader(Noisy(48), 4, num_workers=1, generator=torch.Generator().manual_seed(1))

    def computed():
        return daemon.status().counters.get("batches", 0)

    def step(batch):
        """It lasts until the next batch is ready, however busy the machine is."""
        seen.append(batch)
        wait_until(lambda: computed() - before > min(len(seen), 11))

    seen, before = [], computed()
    report = profile(batches := iter(loader()), step)
    assert report.faults == []
    assert report.bottleneck.advice.endswith("Nothing is wrong.")
    assert report.loaders[0].steps
    assert batches._parts.events.pinned == ""
    prefetchd.uninstall()
    torch.testing.assert_close(seen, list(loader()), rtol=0, atol=0)


def test_built_in_data_has_steps_too(profile, coco):
    with PrefetchClient(ImageData(coco, recipes.letterbox(320)), 4) as loader:
        names = {step.name for step in profile(loader).loaders[0].steps}
    assert {"prefetchd: decoding", "prefetchd: rendering"} <= names


def test_stats_and_status_give_a_logger_each_loaders_own_figures(daemon, tmp_path):
    def crash_once(index):
        if index == 5 and not (tmp_path / "crashed").exists():
            (tmp_path / "crashed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return planted.fetch(index)

    options = {"socket": daemon.directory, "persistent_workers": True, "num_workers": 2}
    with (
        PrefetchClient(Computed(16, crash_once), 2, **options) as faulty,
        PrefetchClient(range(16), 2, **options) as sound,
    ):
        list(itertools.chain(faulty, sound))
        rows = wait_until(lambda: prefetchd.status(daemon.directory)["ranks"])[-2:]
        for figures in ([faulty.stats(), sound.stats()], rows):
            assert [row["lost_workers"] for row in figures] == [1, 0]
            assert figures[0]["blocked_seconds"] > 0.015 > figures[1]["blocked_seconds"]
