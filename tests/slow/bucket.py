"""moto's S3 server on loopback, behind a front that notes each request and can spoil replies."""

import contextlib
import logging
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote, urlsplit

import boto3
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

STATUSES = {
    "throttled": ("503 Slow Down", "SlowDown"),
    "too many": ("429 Too Many Requests", "TooManyRequests"),
    "broken": ("500 Internal Server Error", "InternalError"),
    "denied": ("403 Forbidden", "AccessDenied"),
    "moved": ("301 Moved Permanently", "PermanentRedirect"),
}


class Server:
    """`faults` maps the end of a path to a fault's name and how many times it is to happen."""

    def __init__(self):
        logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
        self.requests, self.faults, self.keys, self.delay = [], {}, set(), 0
        self.regions = set()
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        self._server.socket.listen(1024)
        self.endpoint = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        self.client = boto3.client("s3", endpoint_url=self.endpoint)
        self.client.create_bucket(Bucket="bucket")

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def put(self, key, data):
        self.client.put_object(Bucket="bucket", Key=key, Body=data)

    def upload(self, folder, name=None):
        """Returns the copy's URL."""
        name = name or folder.name
        with ThreadPoolExecutor(4) as pool:
            files = [file for file in folder.rglob("*") if file.is_file()]
            keys = [f"{name}/{file.relative_to(folder)}" for file in files]
            list(pool.map(self.put, keys, (file.read_bytes() for file in files)))
        return f"s3://bucket/{name}"

    def asked_for(self, suffix):
        return [path for _, path in self.requests if path.endswith(suffix)]

    def _answer(self, environ, start):
        path = unquote(urlsplit(environ["RAW_URI"]).path)
        self.requests.append((environ["REQUEST_METHOD"], path))
        signed = environ.get("HTTP_AUTHORIZATION", "")
        self.keys.add(signed.partition("Credential=")[2].partition("/")[0])
        self.regions.update(signed.split("/")[2:3])
        time.sleep(self.delay)
        end = next((end for end in self.faults if path.endswith(end)), None)
        fault, times = self.faults.get(end, (None, 0))
        if not times:
            return self._moto(environ, start)
        self.faults[end] = fault, times - 1
        if fault in STATUSES:
            status, code = STATUSES[fault]
            start(status, [])
            # As S3 does, it repeats what it was sent.
            echo = signed + environ.get("HTTP_X_AMZ_SECURITY_TOKEN", "")
            return [f"<Error><Code>{code}</Code><Message>{echo}</Message></Error>".encode()]
        connection = environ["werkzeug.socket"]
        if fault == "short":
            return self._cut(b"".join(self._moto(environ, start)), connection)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        connection.shutdown(socket.SHUT_RD)  # So the server closes it, which sends a reset.
        raise ConnectionResetError

    @staticmethod
    def _cut(body, connection):
        yield body[: len(body) // 2]
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
