"""An S3 bucket on loopback that can be made to misbehave."""

import contextlib
import multiprocessing
import random
import socket
import socketserver
import struct
import time

from benchmarks.slow_bucket import Bucket

URL = "s3://chaos"
TROUBLES = "error", "reset", "short", "stall", "denied"


class FaultyBucket(socketserver.ThreadingTCPServer):
    """It serves in a fork, which sees what `trouble` sets."""

    daemon_threads, request_queue_size = True, 1024

    def __init__(self, top):
        super().__init__(("127.0.0.1", 0), _Requests)
        self.objects = Bucket(top)
        self._trouble = multiprocessing.RawValue("i", -1)
        self.troubled = multiprocessing.RawValue("q", 0)  # Requests so far.

    def variables(self):
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.server_address[1]}",
            "AWS_ACCESS_KEY_ID": "chaos",
            "AWS_SECRET_ACCESS_KEY": "chaos",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    @property
    def trouble(self):
        return TROUBLES[number] if (number := self._trouble.value) >= 0 else None

    @trouble.setter
    def trouble(self, name):
        self._trouble.value = TROUBLES.index(name) if name else -1


class _Requests(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(OSError):
            while (request := self._next()) and self._reply(request):
                pass

    def _next(self):
        lines = []
        while (line := self.rfile.readline()).strip():
            lines.append(line.decode())
        return "".join(lines) if line else ""

    def _reply(self, request):
        """Returns whether the connection stays open."""
        trouble = self.server.trouble
        self.server.troubled.value += bool(trouble)
        status, headers, body = self.server.objects.answer(request)
        while self.server.trouble == "stall":
            time.sleep(0.05)
        if trouble == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
            return False
        if trouble in ("error", "denied"):
            status = 403 if trouble == "denied" else random.choice([429, 500, 503])
            headers, body = "", b""
        head = f"HTTP/1.1 {status} -\r\n{headers}Content-Length: {len(body)}\r\n\r\n".encode()
        sent = 0 if request.startswith("HEAD") else len(body) // (2 if trouble == "short" else 1)
        self.connection.sendall(head + body[:sent])
        return trouble != "short"
