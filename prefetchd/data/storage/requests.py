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
from prefetchd.data.storage.access import WEB, scheme_of, variables_for
from prefetchd.data.storage.interface import Child, Stat
from prefetchd.data.storage.object_errors import absent, status_of, translated

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import ObjectStore

_AWS_CREDENTIALS = "AWS_ACCESS_KEY_ID", "AWS_SKIP_SIG", "AWS_CONTAINER_CRED", "AWS_WEB_IDENTITY"
_KEYS_LAST = timedelta(minutes=10)  # All that botocore promises. By default obstore assumes 30.

_stores: dict[tuple[str, str], ObjectStore] = {}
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
    """Describe a file. On the web, a folder's address leads to a page, which is no file."""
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
    """List a folder. A folder is the start of some keys, so one with none is absent."""
    top = url.name.rstrip("/")
    if url.on_web:
        from prefetchd.data.storage.web_index import linked_from

        if (linked := linked_from(top, url.query)) is not None:
            return linked
    try:
        with _naming(url):  # On the web, this tries WebDAV.
            found = _store(url).list_with_delimiter(url.key or None)
    except OSError:
        if not url.on_web:
            raise
        raise absent(url.name) from None
    if url.key and not found["objects"] and not found["common_prefixes"]:
        raise absent(url.name)
    # Consoles and Hadoop mark a folder with an empty object of its own name.
    folders = {*found["common_prefixes"]} - {url.key}
    files = (meta for meta in found["objects"] if meta["path"] != url.key)
    return [Child(f"{top}/{posixpath.basename(key)}", "folder") for key in folders] + [
        Child(f"{top}/{posixpath.basename(meta['path'])}", "file", _described(meta))
        for meta in files
        if meta["path"] not in folders
    ]


def _wants_whole(error: Exception) -> bool:
    """An empty file has no range at all, and a plain web server may know of none."""
    return status_of(error) == 416 or type(error).__name__ == "NotSupportedError"


def _download(url: Url, options: Any) -> tuple[bytes, Stat]:
    reply = _store(url).get(url.key, options=options)
    found = _described(reply.meta)
    return bytes(reply.bytes()), found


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


def _store(url: Url) -> ObjectStore:
    from obstore.store import HTTPStore, from_url

    host = host_of(url.name)
    with _making:
        if (key := (host, url.query)) not in _stores:
            options: dict[str, Any] = {
                # Plain HTTP is used only where the URL or the endpoint says so.
                "client_options": {"allow_http": True, "read_timeout": "15s", "timeout": "1h"},
                "retry_config": {"max_retries": 0},  # The requester retries.
            }
            if url.on_web:
                _stores[key] = HTTPStore(f"{host}/?{url.query}".rstrip("?"), **options)
            else:
                _stores[key] = from_url(host, **options, **_aws_settings(host))
        return _stores[key]


def _aws_settings(host: str) -> dict[str, Any]:
    """Do what AWS's own tools do and obstore does not: read profiles, and spare the metadata."""
    if scheme_of(host) != "s3":
        return {}
    variables, settings = variables_for([host]), dict[str, Any]()
    named = variables.keys() & {"AWS_PROFILE", "AWS_DEFAULT_PROFILE"}
    files = "~/.aws", variables.get("AWS_CONFIG_FILE"), variables.get("AWS_SHARED_CREDENTIALS_FILE")
    on_file = any(os.path.exists(os.path.expanduser(file)) for file in files if file)
    # A profile that is named comes before the role of a container or a pod.
    has_keys = any(name.startswith(_AWS_CREDENTIALS[: 2 if named else 4]) for name in variables)
    complete = has_keys and variables.keys() & {"AWS_REGION", "AWS_DEFAULT_REGION"}
    if (named or (on_file and not complete)) and importlib.util.find_spec("boto3"):
        import boto3  # type: ignore[import-untyped, import-not-found, unused-ignore]
        from botocore import UNSIGNED, config  # type: ignore[import-untyped, unused-ignore]
        from obstore.auth.boto3 import Boto3CredentialProvider

        session = boto3.Session(region_name=variables.get("AWS_REGION"))
        client = session.client("s3", config=config.Config(signature_version=UNSIGNED))
        settings = {"region": session.region_name} if session.region_name else {}
        if not client.meta.endpoint_url.endswith("amazonaws.com"):
            settings["endpoint"] = variables.get("AWS_ENDPOINT", client.meta.endpoint_url)
        if not has_keys and session.get_credentials():
            provider = Boto3CredentialProvider(session, ttl=_KEYS_LAST)
            return settings | {"credential_provider": provider}
    elif named:
        raise ImportError("boto3 reads profiles")
    anonymous = not has_keys and variables.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true"
    return settings | ({"skip_signature": True} if anonymous else {})
