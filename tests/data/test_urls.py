"""Datasets on a web server on loopback, and what is kept secret. tests/slow has S3."""

import functools
import http.server
import io
import os
import re
import signal
import ssl
import subprocess
import sys
import threading
from unittest import mock

import pytest

from prefetchd import DataError, ImageData, PrefetchClient, SampleError, recipes
from prefetchd.data.origin import describe
from prefetchd.data.storage import access, object_store
from prefetchd.data.storage.object_errors import NO_FILES
from prefetchd.data.storage.requester import REQUESTER
from tests.data.datasets import coco as one_image
from tests.data.datasets import read, write, yolo
from tests.data.test_storage import CASES, coco_download, everything, shards
from tests.support import digest, is_gone, make_coco, python, wait_until

SIGNED = "Signature=c2VjcmV0%3D"


class Handler(http.server.SimpleHTTPRequestHandler):
    """Python's own, with ranges, and with the settings of its server."""

    def log_message(self, *_):
        pass

    def list_directory(self, path):
        return super().list_directory(path) if self.server.lists else self.send_error(403)

    def end_headers(self):
        if "x-ms-version" in self.headers:  # Azure's client insists on one.
            self.send_header("ETag", '"1"')
        super().end_headers()

    def send_head(self):
        if self.server.query not in self.path or self.path.partition("?")[0] in self.server.denied:
            return self.send_error(403, explain=self.path)
        file = self.translate_path(self.path)
        span = re.match(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if not (span and self.server.ranges and os.path.isfile(file) and os.path.getsize(file)):
            return super().send_head()
        with open(file, "rb") as opened:
            data = opened.read()
        first, last = int(span[1]), min(int(span[2] or len(data)), len(data) - 1)
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {first}-{last}/{len(data)}")
        self.send_header("Content-Length", last + 1 - first)
        self.send_header("Last-Modified", self.date_time_string(os.path.getmtime(file)))
        self.end_headers()
        return io.BytesIO(data[first : last + 1])


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 256
    lists = ranges = True
    query, denied = "", ()


@pytest.fixture
def web(tmp_path):
    with Server(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/data"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module", autouse=True)
def no_child_is_left():
    yield
    REQUESTER.rest()


@pytest.mark.parametrize(("format", "make", "path", "options"), CASES)
def test_a_web_server_gives_the_disks_samples(web, tmp_path, format, make, path, options):
    make(tmp_path / "data")
    web.ranges = format == "webdataset"
    assert everything(web.url, path, options) == everything(f"{tmp_path}/data", path, options)


def test_a_server_without_listings_gives_coco_and_shards_and_refuses_the_rest(web, tmp_path):
    top, web.lists = tmp_path / "data", False
    coco_download(top), shards(top), write(top / "train/classes.txt", "a\nb\nc")
    for path in ("/annotations/instances_val2017.json", "/train/{0..1}.tar"):
        assert everything(web.url, path, {}) == everything(str(top), path, {})
    write(yolo(top) / "train.txt", "./images/a.jpg")
    for path in ("", "/train.txt"):
        with pytest.raises(DataError, match="folder that the server lists"):
            read(web.url + path)


def test_an_image_that_is_denied_is_not_indexed_as_unreadable(web, tmp_path):
    yolo(tmp_path / "data")
    web.denied = ["/data/images/a.jpg"]
    with pytest.raises(DataError, match=r"a\.jpg: Access is denied"):
        read(web.url)


def test_https_is_read_with_the_systems_trusted_certificates(web, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    command += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    web.get_request = lambda: (context.wrap_socket((got := web.socket.accept())[0], True), got[1])
    one_image(tmp_path / "data")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    REQUESTER.rest()
    assert read(web.url.replace("http", "https"))[0].open().size == (100, 80)


def test_a_signed_query_opens_the_dataset_and_is_shown_nowhere(web, daemon, tmp_path):
    def loader(path):
        return PrefetchClient(ImageData(path, recipes.letterbox(32)), 3, socket=daemon.directory)

    path, web.query = make_coco(tmp_path / "data", 3), SIGNED
    with loader(path) as local, loader(f"{web.url}/instances.json?{SIGNED}") as remote:
        assert list(map(digest, remote)) == list(map(digest, local))
    web.denied = ["/data/images/1.jpg"]
    with loader(f"{web.url}/instances.json?{SIGNED}") as remote:
        with pytest.raises(SampleError, match=rf"{web.url}/images/1.jpg.*denied \(403") as error:
            list(remote)
        shown = [error.value, remote.dataset, remote.state_dict(), daemon.status(), daemon.log]
    indexes = (tmp_path / os.environ["XDG_CACHE_HOME"]).glob("prefetchd/*.index")
    assert "c2VjcmV0" not in str([*map(str, shown), *(file.read_bytes() for file in indexes)])


def test_a_missing_file_and_a_missing_extra_are_named(web, monkeypatch):
    with pytest.raises(DataError, match=f"{web.url}/a.json: No such object"):
        read(f"{web.url}/a.json")
    monkeypatch.setattr(object_store, "_has_library", lambda: False)
    with pytest.raises(DataError, match=rf"{web.url}: .*pip install 'prefetchd\[cloud\]'"):
        read(web.url)


def test_an_abfss_url_names_its_container_and_account(web, tmp_path, monkeypatch):
    """The web server stands in for Azure's, which serves a blob at /container/name."""
    write(tmp_path / "data/photos/a.txt", "read")
    monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", web.url)
    monkeypatch.setenv("HTTPS_PROXY", web.url)  # Were the endpoint ever lost.
    monkeypatch.setenv("AZURE_SKIP_SIGNATURE", "true")
    url = describe("abfss://photos@account.dfs.core.windows.net/a.txt").path
    assert object_store.ObjectStorage().read(url)[0] == b"read"
    assert "AZURE_STORAGE_ENDPOINT" in access.variables_for([url])


def test_a_password_in_a_url_is_refused_and_not_repeated():
    with pytest.raises(ValueError, match="user name or password") as error:
        describe("https://me:hunter2@127.0.0.1/data")
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    "ranks", [{}, {"AWS_ACCESS_KEY_ID": "rank"}, {"AWS_ENDPOINT_URL": "http://127.0.0.1:2"}]
)
def test_a_jobs_storage_settings_are_never_mixed_with_the_daemons(ranks):
    daemons = {"AWS_ACCESS_KEY_ID": "daemon", "AWS_ENDPOINT_URL": "http://127.0.0.1:1"}
    with mock.patch.dict(os.environ, daemons | {"AZURE_STORAGE_KEY": "other"}, clear=True):
        access.adopt(ranks)
        assert access.variables_for(["s3://bucket", "/local", None]) == (ranks or daemons)
        assert ("the daemon's" in access.whose_credentials("s3")) == (not ranks)


def test_a_stopped_requester_is_woken(web, tmp_path):
    write(tmp_path / "data/a.txt", "a")
    storage, name = object_store.ObjectStorage(), f"{web.url}/a.txt"
    REQUESTER.rest()
    storage.read(name)
    REQUESTER._child._process.send_signal(signal.SIGSTOP)
    assert storage.read(name)[0] == b"a"


@pytest.mark.parametrize("age", [0, 3])
def test_a_stopped_requester_ends_with_its_parent_however_young_it_is(age):
    code = f"""if True:
        import os, signal, time
        from prefetchd.data.storage.requester import REQUESTER
        child = REQUESTER._running()._process
        time.sleep({age})
        child.send_signal(signal.SIGSTOP)
        os.waitpid(child.pid, os.WUNTRACED)
        print(child.pid, flush=True)
        os._exit(0)
    """
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as parent:
        pid = int(parent.stdout.readline())
    wait_until(lambda: is_gone(pid))


@pytest.mark.parametrize("where", ["worker", "requester"])
def test_a_first_request_that_lacks_descriptors_spoils_no_later_one(web, tmp_path, where):
    code = """
        import contextlib, itertools, os, resource, sys
        from prefetchd.data.storage import requests
        from prefetchd.data.storage.requester import REQUESTER

        def attempt(request, name, *arguments):
            try:
                return REQUESTER.call(request, requests.Url(name, ""), *arguments)[0].decode()
            except OSError as error:
                return error.strerror

        kind, (_, url, where) = resource.RLIMIT_NOFILE, sys.argv
        usual = resource.getrlimit(kind)
        for spare in range(4):
            if os.fork():
                os.wait()
                continue
            if where == "worker":
                REQUESTER.work_here()
            attempt(requests.head, "http://127.0.0.1")  # It has no key, so nothing is sent.
            pid = REQUESTER._child._process.pid if REQUESTER._child else os.getpid()
            free = (n for n in itertools.count() if not os.path.lexists(f"/proc/{pid}/fd/{n}"))
            resource.prlimit(pid, kind, (next(itertools.islice(free, spare, None)), usual[1]))
            first = attempt(requests.get, url, 0, None)
            with contextlib.suppress(ProcessLookupError):
                resource.prlimit(pid, kind, usual)
            print(first, attempt(requests.get, url, 0, None), sep="|", flush=True)
            REQUESTER.rest()
            os._exit(0)
    """
    write(tmp_path / "data/a.txt", "read")
    lines = python(code, f"{web.url}/a.txt", where).communicate()[0].splitlines()
    firsts, seconds = zip(*(line.split("|") for line in lines), strict=True)
    assert seconds == ("read",) * 4
    assert all(first.startswith(("read", NO_FILES)) for first in firsts), firsts
