"""By default, a slow sample is reported and waited for. Its two minutes are scaled here."""

import time

import pytest
from torch.utils.data import DataLoader

import prefetchd
from prefetchd import PrefetchClient, SampleError
from tests.support import RunningDaemon, wait_until
from tests.toys import Computed, Faulty, Noisy, NoisyStream, assert_same


@pytest.fixture(scope="module")
def patient(tmp_path_factory):
    flags = ["--workers", "1", "--overdue-after", "0.5"]
    with RunningDaemon(tmp_path_factory.mktemp("overdue") / "daemon", flags) as daemon:
        yield daemon


def test_a_stuck_sample_is_reported_with_its_stack_and_tried_beside_the_first_attempt(
    patient, tmp_path, caplog
):
    expected = list(PrefetchClient(Noisy(6), 3, seed=0, socket=patient.directory))
    stuck_once = Faulty(6, {4}, "hang", tmp_path)
    assert_same(list(PrefetchClient(stuck_once, 3, seed=0, socket=patient.directory)), expected)
    (report,) = (message for message in caplog.messages if "sample 4" in message)
    assert report.startswith("Rank 0 is still loading sample 4: worker")
    assert "Another worker tries it too" in report
    assert " in hang" in report
    wait_until(lambda: not patient.status().workers)


def test_the_first_attempt_goes_on_and_may_win(patient, tmp_path):
    def slow(index):
        with open(tmp_path / "tries", "ab") as file:
            attempt = file.write(b".") and file.tell()
        wait_until(lambda: attempt == 1 and (tmp_path / "tries").stat().st_size > 1)
        return attempt

    assert list(PrefetchClient(Computed(1, slow), None, socket=patient.directory)) == [1]


@pytest.mark.parametrize("stream", [False, True])
def test_a_lane_that_is_slow_to_start_is_left_alone(patient, monkeypatch, caplog, stream):
    def initialise(worker):
        time.sleep(1.5)

    monkeypatch.setenv("PREFETCHD_SOCKET", str(patient.directory))
    dataset = NoisyStream(Noisy(2)) if stream else Noisy(2)
    prefetchd.install(strict=True)
    try:
        assert len(list(DataLoader(dataset, num_workers=1, worker_init_fn=initialise))) == 2
    finally:
        prefetchd.uninstall()
    assert " in initialise" in caplog.text
    assert "Another worker" not in caplog.text


def test_a_sample_that_never_ends_fails_at_last(start_daemon):
    socket = start_daemon("--overdue-after", "0.2").directory
    with pytest.raises(SampleError, match=r"(?s)sample 1: .*no progress in 3 s.* in hang"):
        list(PrefetchClient(Faulty(2, {1}, "hang"), 2, socket=socket))
