import pytest

from prefetchd import DataError, Lazy, PrefetchClient, SampleError
from prefetchd_client.session import watchdog
from tests.support import RunningDaemon
from tests.toys import Faulty, Noisy, assert_same


@pytest.fixture(scope="module")
def socket(tmp_path_factory):
    directory = tmp_path_factory.mktemp("workers") / "daemon"
    daemon = RunningDaemon(directory, ["--workers", "2", "--sample-timeout", "1"])
    yield directory
    daemon.stop()


@pytest.fixture(scope="module")
def undisturbed(socket):
    return list(PrefetchClient(Noisy(12), 3, seed=0, socket=socket))


@pytest.mark.parametrize("fault", ["die", "segfault", "hang"])
def test_a_batch_is_redone_byte_for_byte(socket, undisturbed, tmp_path, fault):
    dataset = Faulty(12, {4}, fault, tmp_path, times=2)
    assert_same(list(PrefetchClient(dataset, 3, seed=0, socket=socket)), undisturbed)
    assert (tmp_path / "tries-4").stat().st_size == 3


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("die", "signal 9"),
        ("segfault", r"Segmentation fault.*toys\.py.* in segfault"),
        ("hang", r"no progress in 1 s.*toys\.py.* in hang"),
        ("misread", r"\(/data/some\.jpg\).*Input/output error"),
    ],
)
def test_a_sample_that_always_fails_is_named(socket, undisturbed, fault, cause):
    batches = iter(PrefetchClient(Faulty(12, {4}, fault), 3, seed=0, socket=socket))
    next(batches)
    with pytest.raises(SampleError, match=f"(?s)Rank 0 could not load sample 4.*{cause}") as caught:
        next(batches)
    assert caught.value.index == 4
    assert_same(list(batches), undisturbed[2:])


def test_a_sample_that_raises_runs_once(socket, tmp_path):
    with pytest.raises(OSError, match="Input/output error"):
        list(PrefetchClient(Faulty(2, {1}, "misread", tmp_path), socket=socket))
    assert (tmp_path / "tries-1").stat().st_size == 1


def test_a_slow_batch_that_makes_progress_passes_no_deadline_and_says_where_it_is(
    socket, monkeypatch, caplog
):
    monkeypatch.setattr(watchdog, "EXPLAIN_EVERY", 0.2)
    monkeypatch.setattr(watchdog, "MAX_UNANSWERED", 999)
    ((indices, _, _),) = PrefetchClient(Noisy(40, seconds=0.05), 40, socket=socket)
    assert len(indices) == 40
    assert any("for samples [0, 1, 2" in line and "has been on" in line for line in caplog.messages)


def test_a_load_that_is_stuck_ends_in_an_error(start_daemon):
    socket = start_daemon("--sample-timeout", "0.2").directory
    with pytest.raises(DataError, match="no CPU for 2 s"):
        PrefetchClient(Lazy(Faulty(1, {0}, "hang").hang), socket=socket)
