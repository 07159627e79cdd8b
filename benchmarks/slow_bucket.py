"""Serves a folder as an S3 bucket on loopback, and answers each request after a delay.

It does far less for a request than moto, whose CPU time would be taken from the workers.
"""

import asyncio
import functools
import hashlib
import re
import socket
import sys
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape

PAGE = 1000


class Bucket:
    def __init__(self, top):
        @functools.cache
        def load(file):
            data = file.read_bytes()
            return memoryview(data), hashlib.md5(data).hexdigest()

        files = sorted(file for file in top.rglob("*") if file.is_file())
        self.objects = {str(file.relative_to(top)): load(file.resolve()) for file in files}

    def answer(self, request):
        """The status, further headers, and the body."""
        target = urlsplit(request.split(" ", 2)[1])
        key = unquote(target.path).lstrip("/").partition("/")[2]
        if not key:
            query = {name: own for name, (own,) in parse_qs(target.query).items()}
            return 200, "", self.page(query.get("prefix", ""), query.get("continuation-token", 0))
        if key not in self.objects:
            return 404, "", b"<Error><Code>NoSuchKey</Code></Error>"
        data, tag = self.objects[key]
        headers = f'ETag: "{tag}"\r\nLast-Modified: Wed, 01 Jan 2020 00:00:00 GMT\r\n'
        if not (span := re.search(r"range: bytes=(\d+)-(\d*)", request)):
            return 200, headers, data
        first, last = int(span[1]), min(int(span[2] or len(data)), len(data) - 1)
        if first > last:
            return 416, "", b""
        headers += f"Content-Range: bytes {first}-{last}/{len(data)}\r\n"
        return 206, headers, data[first : last + 1]

    def page(self, prefix, token):
        below = (key[len(prefix) :] for key in self.objects if key.startswith(prefix))
        names = sorted({prefix + "".join(rest.partition("/")[:2]) for rest in below})
        end, rows = int(token) + PAGE, []
        for name in names[int(token) : end]:
            if name.endswith("/"):
                rows.append(f"<CommonPrefixes><Prefix>{escape(name)}</Prefix></CommonPrefixes>")
            else:
                data, tag = self.objects[name]
                rows.append(
                    f"<Contents><Key>{escape(name)}</Key><Size>{len(data)}</Size><ETag>{tag}</ETag>"
                    "<LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
                )
        more = f"<NextContinuationToken>{end}</NextContinuationToken>" * (end < len(names))
        return f"<ListBucketResult>{''.join(sorted(rows))}{more}</ListBucketResult>".encode()


class Connection(asyncio.Protocol):
    def __init__(self, bucket, delay):
        self.bucket, self.delay, self.received = bucket, delay, ""

    def connection_made(self, transport):
        self.transport = transport
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def data_received(self, data):
        *requests, self.received = (self.received + data.decode()).split("\r\n\r\n")
        for request in requests:
            asyncio.get_running_loop().call_later(self.delay, self.reply, request)

    def reply(self, request):
        status, headers, body = self.bucket.answer(request)
        head = f"HTTP/1.1 {status} -\r\n{headers}Content-Length: {len(body)}\r\n\r\n"
        self.transport.write(head.encode() + (b"" if request.startswith("HEAD") else body))


async def serve(top, delay):
    connection = functools.partial(Connection, Bucket(top), delay)
    server = await asyncio.get_running_loop().create_server(
        connection, "127.0.0.1", 0, backlog=4096
    )
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(Path(sys.argv[1]), float(sys.argv[2])))
