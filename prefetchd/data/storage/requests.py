"""The three requests that are made of an object store or a web server, through obstore.

A process that has made one hangs in its forks, so see `requester` before calling these.
"""

from __future__ import annotations

import contextlib
import hashlib
import importlib.util
import os
import posixpath
import secrets
import threading
from collections.abc import Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

from prefetchd.data.storage import host_of
from prefetchd.data.storage.access import PROVIDERS, WEB, scheme_of
from prefetchd.data.storage.interface import Child, Stat
from prefetchd.data.storage.object_errors import absent, status_of, translated
from prefetchd.producer import retrying

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import ObjectStore, RetryConfig

_RETRIES: RetryConfig = {
    "max_retries": 8,
    "retry_timeout": timedelta(seconds=20),  # A sample's three tries end before its timeout.
    "backoff": {
        "init_backoff": timedelta(seconds=0.1),
        "max_backoff": timedelta(seconds=3),
        "base": 2,
    },
}
_BODY_TRIES = 3
_KEYS_LAST = timedelta(minutes=10)  # All that botocore promises. By default obstore assumes 30.

_stores: dict[tuple[str, str, bool], ObjectStore] = {}
_making = threading.Lock()


class Url(NamedTuple):
    """A name, and the query that goes with it."""

    name: str
    query: str

    @property
    def key(self) -> str:
        return posixpath.normpath("/" + self.name[len(host_of(self.name)) :]).strip("/")

    @property
    def on_web(self) -> bool:
        return scheme_of(self.name) in WEB


def get(url: Url, offset: int, size: int | None) -> tuple[bytes, Stat]:
    with _naming(url):
        span = (offset, offset + size) if size else {"offset": offset} if offset else None
        try:
            return _download(url, {"range": span} if span else {})
        except Exception as error:
            if not _wants_whole(error):
                raise
            if offset and url.key.endswith(".tar") and status_of(error) != 416:
                raise  # Each image would cost the whole shard.
        data, found = _download(url, {})
        return data[offset:][:size], found


def head(url: Url) -> Stat:
    """A file's. On the web, a folder's address leads to a page, which counts as no file."""
    if not url.key:
        raise absent(url.name)
    with _naming(url):
        if not url.on_web:
            return _described(_store(url).head(url.key))
        try:  # A signature is for one method.
            options: Any = {"range": (0, 1)} if url.query else {"head": True}
            reply = _store(url).get(url.key, options=options)
        except Exception as error:
            if "Content-Length" in str(error):  # A page that is made as it is sent.
                raise absent(url.name) from None
            if not _wants_whole(error):
                raise
            reply = _store(url).get(url.key)
    if reply.attributes.get("Content-Type", "").startswith("text/html"):
        raise absent(url.name)
    return _described(reply.meta)


def children(url: Url) -> list[Child]:
    """A folder is the start of some keys, so one with none is absent."""
    top = url.name.rstrip("/")
    if url.on_web:
        from prefetchd.data.storage.web_index import linked_from

        if (linked := retrying(linked_from, top, url.query)) is not None:
            return linked
    try:
        with _naming(url):  # WebDAV is a guess, not worth the retries that 501 would get.
            found = _store(url, retry=not url.on_web).list_with_delimiter(url.key or None)
    except OSError:
        if not url.on_web:
            raise
        raise absent(url.name) from None
    if url.key and not found["objects"] and not found["common_prefixes"]:
        raise absent(url.name)
    # Consoles and Hadoop mark a folder with an empty object of its own name.
    folders = {*found["common_prefixes"]} - {url.key}
    files = (own for own in found["objects"] if own["path"] != url.key)
    return [Child(f"{top}/{posixpath.basename(key)}", "folder") for key in folders] + [
        Child(f"{top}/{posixpath.basename(own['path'])}", "file", _described(own))
        for own in files
        if own["path"] not in folders
    ]


def _wants_whole(error: Exception) -> bool:
    """An empty file has no range at all, and a plain web server may know of none."""
    return status_of(error) == 416 or type(error).__name__ == "NotSupportedError"


def _download(url: Url, options: Any, tries: int = _BODY_TRIES) -> tuple[bytes, Stat]:
    reply = _store(url).get(url.key, options=options)
    found = _described(reply.meta)
    try:
        return bytes(reply.bytes()), found
    except Exception:  # The library resumes a body only from a server with ETags and ranges.
        if tries == 1:
            raise
    return _download(url, options, tries - 1)


def _described(meta: ObjectMeta) -> Stat:
    """Listings and replies quote an ETag differently. With no ETag or date, it is always new."""
    tag = (meta["e_tag"] or "").removeprefix("W/").strip('"')
    known = tag or int(meta["last_modified"].timestamp()) or secrets.token_hex(8)
    digest = hashlib.blake2b(str(known).encode(), digest_size=8).digest()
    return Stat("file", meta["size"], int.from_bytes(digest, "little", signed=True))


@contextlib.contextmanager
def _naming(url: Url) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # A panic in Rust is no Exception.
        raise translated(error, url.name) from None


def _store(url: Url, retry: bool = True) -> ObjectStore:
    from obstore.store import HTTPStore, from_url

    host = host_of(url.name)
    with _making:
        if (key := (host, url.query, retry)) not in _stores:
            options: dict[str, Any] = {
                # Plain HTTP is used only where the URL or the endpoint says so.
                "client_options": {"allow_http": True, "read_timeout": "15s", "timeout": "1h"},
                "retry_config": _RETRIES if retry else {"max_retries": 0},
            }
            if url.on_web:
                _stores[key] = HTTPStore(f"{host}/?{url.query}".rstrip("?"), **options)
            else:
                _stores[key] = from_url(host, **options, **_identity(scheme_of(host)))
        return _stores[key]


def _identity(scheme: str) -> dict[str, Any]:
    """What AWS's own tools do, and obstore does not: profiles, and leaving the metadata alone."""
    if scheme != "s3":
        return {}
    given = set(PROVIDERS[scheme].credentials(os.environ))
    if given - {"AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_SHARED_CREDENTIALS_FILE"}:
        return {}
    if given or os.path.isdir(os.path.expanduser("~/.aws")):
        if importlib.util.find_spec("boto3"):
            import boto3  # type: ignore[import-untyped, import-not-found, unused-ignore]
            from obstore.auth.boto3 import Boto3CredentialProvider

            if (session := boto3.Session()).get_credentials():
                return {"credential_provider": Boto3CredentialProvider(session, ttl=_KEYS_LAST)}
        elif given:
            raise ImportError("boto3 reads profiles")
    return {"skip_signature": True} if _metadata_is_disabled() else {}


def _metadata_is_disabled() -> bool:
    return os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true"
