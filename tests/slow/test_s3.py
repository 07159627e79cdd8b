"""Datasets in a real S3 server's bucket, with its faults and both caches on disk."""

import errno
import json
import os
import random
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from prefetchd import DataError, ImageData, PrefetchClient, SampleError, recipes
from prefetchd.data.storage.path import DataPath
from tests.data.datasets import encoded, read, shard, write, yolo
from tests.data.test_storage import CASES, everything, large
from tests.slow.bucket import Server
from tests.support import PREFETCHD, digest, is_gone, make_coco, picture, python, wait_until

RECIPE = recipes.letterbox(48)
SECRETS = {
    "AWS_ACCESS_KEY_ID": "RANKSKEY",
    "AWS_SECRET_ACCESS_KEY": "hush-hush",
    "AWS_SESSION_TOKEN": "token-of-the-rank",
}


@pytest.fixture(scope="module")
def server():
    with pytest.MonkeyPatch.context() as patch:
        running = Server()
        patch.setenv("AWS_ENDPOINT_URL", running.endpoint)
        patch.setenv("AWS_METADATA_ENDPOINT", running.endpoint)
        patch.setenv("HTTPS_PROXY", "http://127.0.0.1:1")  # Were the endpoint ever lost.
        patch.delenv("AWS_ALLOW_HTTP")
        yield running
        running.close()


@pytest.fixture
def s3(server):
    yield server
    server.faults.clear()
    server.delay = 0


@pytest.fixture(scope="module")
def url(server, coco):
    return server.upload(coco.parent, "coco")


def epoch(daemon, path, recipe=RECIPE, **options):
    data = ImageData(path, recipe, **options)
    with PrefetchClient(data, 4, shuffle=True, seed=1, socket=daemon.directory) as loader:
        return [digest(batch) for batch in loader]


@pytest.mark.parametrize(("format", "make", "path", "options"), CASES)
def test_every_format_gives_the_local_batches(s3, daemon, tmp_path, format, make, path, options):
    make(tmp_path)
    tops = str(tmp_path), s3.upload(tmp_path)
    assert everything(tops[1], path, options) == everything(tops[0], path, options)
    local, remote = (
        epoch(daemon, top + path, **options | ({"images": top} if "images" in options else {}))
        for top in tops
    )
    assert remote == local != []


def test_a_checkpoint_of_the_local_copy_resumes_in_the_bucket(s3, daemon, coco, url):
    def loader(path):
        data = ImageData(path, recipes.yolox(64))
        return PrefetchClient(data, 4, shuffle=True, socket=daemon.directory)

    with loader(coco) as local, loader(url) as remote:
        batches = iter(local)
        next(batches), next(batches)
        remote.load_state_dict(local.state_dict())
        assert list(map(digest, remote)) == list(map(digest, batches)) != []


def test_a_shard_is_read_by_range(s3, tmp_path):
    members = {f"{n}.{end}": own for n in range(12) for end, own in _sample(n)}
    shard(tmp_path / "0.tar", members)
    assert (tmp_path / "0.tar").stat().st_size > 2**22
    assert everything(s3.upload(tmp_path), "", {}) == everything(str(tmp_path), "", {})


def _sample(number):
    return ("jpg", large("JPEG") + bytes(number)), ("cls", str(number % 3))


def test_a_listing_of_over_1000_keys_is_whole_and_is_all_that_a_reopen_asks(s3):
    from moto.core import DEFAULT_ACCOUNT_ID
    from moto.s3.models import s3_backends

    names, data = sorted(f"{number}.jpg" for number in range(2050)), encoded((8, 8))
    for key in ("", "cat/", *(f"cat/{name}" for name in names), "dog/a+b c%20é.jpg"):
        s3_backends[DEFAULT_ACCOUNT_ID]["aws"].put_object(
            "bucket", f"many/{key}", data * ("." in key)
        )
    for _ in range(2):
        s3.requests.clear()
        catalog = read("s3://bucket/many")
        assert len(s3.requests) < 30
    assert [catalog[n].id for n in range(2050)] == [f"cat/{name}" for name in names]
    assert catalog[2050].open().size == (8, 8)
    assert not list(catalog.findings())


def test_a_changed_added_or_removed_annotation_is_noticed(s3, tmp_path):
    top = s3.upload(yolo(yolo(tmp_path), "", name="b"))
    key = f"{tmp_path.name}/labels/a.txt"
    assert read(top).fresh()
    for change, boxes in [
        (lambda: s3.put(key, b"0 0.5 0.5 0.4 0.25"), [[30, 30, 70, 50]]),
        (lambda: s3.client.delete_object(Bucket="bucket", Key=key), []),
        (lambda: s3.put(key, b"0 0.5 0.5 0.2 0.25"), [[40, 30, 60, 50]]),
    ]:
        before = read(top)
        change()
        assert not before.fresh()
        assert read(top)[0].target.boxes.tolist() == boxes


def test_a_wrong_bucket_folder_or_region_is_named(s3):
    with pytest.raises(DataError, match="s3://nowhere/coco: No such bucket"):
        read("s3://nowhere/coco")
    with pytest.raises(DataError, match="s3://bucket/nothing: No such object"):
        read("s3://bucket/nothing")
    s3.faults["/far"] = "moved", 9
    with pytest.raises(DataError, match=r"s3://bucket/far: .*another region; set AWS_REGION"):
        read("s3://bucket/far")


def test_a_missing_object_is_named(s3, daemon, tmp_path):
    top = s3.upload(make_coco(tmp_path, 3).parent)
    with PrefetchClient(ImageData(top, RECIPE), 3, socket=daemon.directory) as loader:
        assert len(loader) == 1
        s3.client.delete_object(Bucket="bucket", Key=f"{tmp_path.name}/images/1.jpg")
        with pytest.raises(SampleError, match=rf"{top}/images/1.jpg.*No such object"):
            list(loader)
    with pytest.raises(DataError, match=rf"1 of the 3 images .* missing from {top}/images"):
        read(top)


def test_a_ranks_credentials_are_used_and_a_denial_says_whose_they_were(
    s3, start_daemon, url, monkeypatch
):
    daemon = start_daemon()
    s3.faults["/5.jpg"] = "denied", 99
    with monkeypatch.context() as patch:
        for name, value in SECRETS.items():
            patch.setenv(name, value)
        s3.keys.clear()
        with pytest.raises(SampleError, match=rf"{url}/images/5.jpg.*denied.*the rank's") as error:
            epoch(daemon, url)
        assert s3.keys == {"RANKSKEY"}
    shown = str(error.value) + daemon.log + repr(daemon.status())
    assert not any(secret in shown for secret in SECRETS.values())
    s3.faults |= dict.fromkeys(("/bucket", "/coco"), ("denied", 99))
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)  # Only the daemon, which has its own, makes requests.
    with pytest.raises(DataError, match=rf"{url}: Access is denied .*the daemon's AWS_ACCESS"):
        epoch(daemon, url)


def test_a_profile_gives_the_credentials(s3, url, tmp_path, monkeypatch):
    text = "[lab]\naws_access_key_id = LABSKEY\naws_secret_access_key = testing\n"
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(write(tmp_path / "credentials", text)))
    monkeypatch.setenv("AWS_PROFILE", "lab")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    s3.keys.clear()
    assert read(url).info.size == 37
    assert s3.keys == {"LABSKEY"}


def test_a_profile_gives_the_endpoint_and_region_whatever_other_tokens_are_set(
    s3, url, tmp_path, monkeypatch
):
    profile = (
        f"[profile lab]\nendpoint_url = {s3.endpoint}\nregion = eu-north-1\n"
        "aws_access_key_id = LABSKEY\naws_secret_access_key = testing\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(write(tmp_path / "config", profile)))
    monkeypatch.setenv("AWS_PROFILE", "lab")
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "unrelated")
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "ENDPOINT_URL", "DEFAULT_REGION"):
        monkeypatch.delenv(f"AWS_{name}")
    s3.keys.clear(), s3.regions.clear()
    assert read(url).info.size == 37
    assert (s3.keys, s3.regions) == ({"LABSKEY"}, {"eu-north-1"})


def test_a_jobs_keys_never_reach_the_endpoint_of_the_daemons_variables(
    s3, start_daemon, url, tmp_path, monkeypatch
):
    """The job names its server in a profile, and the daemon has another in AWS_ENDPOINT_URL."""
    other = Server()
    try:
        monkeypatch.setenv("AWS_ENDPOINT_URL", other.endpoint)
        daemon = start_daemon()
        monkeypatch.delenv("AWS_ENDPOINT_URL")
        profile = f"[profile lab]\nendpoint_url = {s3.endpoint}\n"
        monkeypatch.setenv("AWS_CONFIG_FILE", str(write(tmp_path / "config", profile)))
        monkeypatch.setenv("AWS_PROFILE", "lab")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "RANKSKEY")
        assert epoch(daemon, url)
        assert "RANKSKEY" in s3.keys - other.keys
    finally:
        other.close()


FAULTS = {
    "throttled": "503 SlowDown, in 9 tries",
    "too many": "429 TooManyRequests",
    "broken": "500 InternalError",
    "reset": "reset the connection",
    "short": "cut short",
}


def test_passing_faults_are_retried(s3, daemon, coco, url):
    s3.faults |= {f"/{number}.jpg": (fault, 2) for number, fault in enumerate(FAULTS)}
    assert epoch(daemon, url) == epoch(daemon, coco)
    assert not any(times for _, times in s3.faults.values())


def test_lasting_faults_are_named_and_never_indexed(s3, url, tmp_path):
    def failure(number):
        with pytest.raises(OSError, match=f"{url}/images/{number}.jpg") as error:
            DataPath(f"{url}/images/{number}.jpg").head()
        return error.value

    top = s3.upload(yolo(tmp_path))
    s3.faults |= {f"/{number}.jpg": (fault, 999) for number, fault in enumerate(FAULTS)}
    s3.faults["/a.jpg"] = "broken", 999
    with ThreadPoolExecutor(len(FAULTS)) as pool:
        errors = pool.map(failure, range(len(FAULTS)))
        with pytest.raises(DataError, match=rf"{top}/images/a.jpg: The server answered 500"):
            read(top)
        for error, cause in zip(errors, FAULTS.values(), strict=True):
            assert error.errno == errno.EIO
            assert cause in error.strerror
    s3.faults.clear()
    assert read(top)[0].open().size == (100, 80)


@pytest.mark.parametrize("kind", ["coco", "shards"])
def test_the_disk_cache_spares_every_request_but_for_a_replaced_object(
    s3, daemon, start_daemon, tmp_path, kind
):
    def make(seed):
        if kind == "shards":
            pictures = {"a.jpg": large("JPEG"), "b.png": large("PNG"), "c.jpg": encoded((seed, 9))}
            return shard(top / "1.tar", pictures)
        picture(*read(top)[3].size, seed).save(top / "images/3.jpg")
        return top / "images/3.jpg"

    top = tmp_path / "data"
    make_coco(top, 9) if kind == "coco" else shard(top / "0.tar", {"d.jpg": encoded()})
    make(50)
    url, suffix = s3.upload(top, tmp_path.name), (".jpg", ".tar")
    flags = "--disk-cache", "20M", "--disk-cache-dir", tmp_path / "kept"
    expected = epoch(daemon, top)
    first = start_daemon(*flags)
    assert epoch(first, url) == expected
    first.stop()
    second = start_daemon(*flags)
    s3.requests.clear()
    with PrefetchClient(ImageData(url, RECIPE), 4, socket=second.directory) as holder:
        assert len(holder)  # It keeps the dataset open in the daemon, with the old versions.
        assert epoch(second, url) == expected
        assert s3.asked_for(suffix) == []
        assert second.status().storage.hits >= 4
        replaced = make(51)
        s3.put(f"{tmp_path.name}/{replaced.relative_to(top)}", replaced.read_bytes())
        s3.requests.clear()
        assert epoch(second, url) == epoch(daemon, top) != expected
    assert {path.rpartition("/")[2] for path in s3.asked_for(suffix)} == {replaced.name}


@pytest.mark.parametrize("size", ["1M", "50M"])
def test_two_daemons_share_both_caches_while_workers_are_killed(
    s3, daemon, start_daemon, coco, url, tmp_path, size
):
    """The small caches overflow, and each opening of the dataset writes over the last one's."""
    recipe = recipes.yolox(160)
    expected = epoch(daemon, coco, recipe)
    flags = "--disk-cache", size, "--disk-cache-dir", tmp_path, "--cache", size
    daemons = [start_daemon(*flags, "--cache-dir", tmp_path, "--workers", "2") for _ in range(2)]
    stop, rng = threading.Event(), random.Random(0)

    def kill():
        """Each kill follows some progress, or a busy machine would make none."""
        delivered = {}
        while not stop.wait(rng.uniform(0.02, 0.2)):
            status = rng.choice(daemons).status()
            batches = status.counters.get("batches", 0)
            if status.workers and batches > delivered.get(status.pid, 0) + 2:
                delivered[status.pid] = batches
                try:
                    os.kill(rng.choice(status.workers), signal.SIGKILL)
                except ProcessLookupError:
                    continue

    def train(own):
        rounds = 0
        while rounds < 2 or own.status().counters.get("lost workers", 0) < 4:
            assert epoch(own, url, recipe) == expected
            rounds += 1

    with ThreadPoolExecutor(3) as pool:
        killer = pool.submit(kill)
        try:
            list(pool.map(train, daemons))
        finally:
            stop.set()
        killer.result()
    assert all(own.status().cache.hits and own.status().storage.hits for own in daemons)
    for folder in ("files", "decoded"):
        used = sum(file.stat().st_size for file in (tmp_path / folder).iterdir())
        assert 0 < used <= int(size[:-1]) * 2**20


def test_status_names_storage_with_its_figures(s3, start_daemon, url):
    daemon, s3.delay = start_daemon("--workers", "1"), 0.15
    with PrefetchClient(ImageData(url, RECIPE), 1, socket=daemon.directory) as loader:
        batches = (batch for _ in range(99) for batch in loader)
        wait_until(lambda: next(batches) and daemon.status().bottleneck.cause == "storage")
        next(batches), next(batches)
        status = daemon.status()
    assert status.storage.latency > 0.15
    assert f"{status.storage.speed()}. Use faster storage, or keep" in status.bottleneck.advice


def test_a_process_that_has_read_a_url_may_fork_and_leaves_no_child(s3, url):
    code = """
        import os, signal, sys, psutil
        from tests.data.datasets import read

        catalog = read(sys.argv[1])
        if not os.fork():
            signal.alarm(30)
            print(catalog[0].open().size == catalog[0].size, flush=True)
            os._exit(0)
        os.wait()
        print(psutil.Process().children()[0].pid, flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    """
    same, child = python(code, url).communicate()[0].split()
    assert same == "True"
    wait_until(lambda: is_gone(int(child)))


def test_the_commands_take_urls(s3, url, tmp_path):
    def run(*arguments):
        done = subprocess.run([*PREFETCHD, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert json.loads(run("check", url, "--json"))["ok"]
    run("preview", f"{url}/instances.json", "--images", f"{url}/images", "-o", tmp_path / "a.png")
    assert (tmp_path / "a.png").exists()
    assert "DataLoader" in run("bench", url, "--size", "32", "--seconds", "0.1", "--rounds", "1")
