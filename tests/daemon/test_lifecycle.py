import json
import signal
import subprocess

import pytest

from prefetchd import ImageData, PrefetchClient, recipes
from tests.support import PREFETCHD, digest, is_gone, make_coco, wait_until


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_is_left_after_a_signal_and_the_next_daemon_starts(start_daemon, coco, number):
    daemon = start_daemon("--workers", "2")
    data = ImageData(coco, recipes.letterbox(128))
    with PrefetchClient(data, 4, socket=daemon.directory) as loader:
        batch = next(iter(loader))
        before, status = digest(batch), daemon.status()
        daemon.process.send_signal(number)
        assert daemon.process.wait() == (-number if number == signal.SIGKILL else 0)
        assert status.workers
        wait_until(lambda: all(map(is_gone, status.templates + status.workers)))
        assert digest(batch) == before
    assert bool(list(daemon.directory.glob("*.sock"))) == (number == signal.SIGKILL)
    assert "Traceback" not in daemon.log
    assert start_daemon(directory=daemon.directory).status().clients == 0


def test_a_second_daemon_is_refused_and_the_first_goes_on(daemon, coco):
    command = [*PREFETCHD, "--socket", daemon.directory]
    second = subprocess.run(command, capture_output=True, text=True)
    assert second.returncode == 3
    assert "already serves" in second.stderr
    with PrefetchClient(ImageData(coco, []), socket=daemon.directory) as loader:
        assert next(iter(loader)).image_ids == [100]


def test_equal_datasets_share_a_template_which_goes_with_its_last_client(start_daemon, coco):
    daemon = start_daemon("--workers", "1")
    sizes = [32, 32, 48, 64]
    datasets = [ImageData(coco, recipes.letterbox(size)) for size in sizes]
    loaders = [PrefetchClient(data, 8, socket=daemon.directory) for data in datasets]
    for batches in zip(*loaders, strict=True):
        assert [batch.images.shape[-1] for batch in batches] == sizes
    status = daemon.status()
    assert len(status.templates) == 3
    assert (len(status.workers), status.slots) == (3, 1)  # Idle ones stay for their next turn.
    for loader in loaders:
        loader.close()
    wait_until(lambda: all(map(is_gone, status.templates + status.workers)))


def test_a_changed_source_reaches_new_clients_and_spares_old_ones(daemon, tmp_path):
    path = make_coco(tmp_path, 6)
    with PrefetchClient(ImageData(path, []), socket=daemon.directory) as old:
        document = json.loads(path.read_text())
        path.write_text(json.dumps(document | {"images": document["images"][:4]}))
        with PrefetchClient(ImageData(path, []), socket=daemon.directory) as new:
            assert (len(list(old)), len(list(new))) == (6, 4)
