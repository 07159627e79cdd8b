"""Checks the address of a Dask scheduler, before anything is sent there."""

from __future__ import annotations

import importlib.util
import ipaddress
from urllib.parse import urlsplit

from prefetchd_client.errors import PrefetchError
from prefetchd_client.text import brief


def checked_address(text: str, network_is_trusted: bool) -> str:
    """Return the address with its scheme, or raise an error if it is malformed or unsafe.

    Dask runs the code that it is sent and we unpickle its replies, so plain TCP needs consent.
    """
    address = text if "://" in text else f"tcp://{text}"
    try:
        parts = urlsplit(address)
        is_whole = parts.scheme in ("tcp", "tls") and parts.port and "@" not in parts.netloc
    except ValueError:
        is_whole = False
    if not (is_whole and parts.hostname):
        raise PrefetchError(f"--cluster is {brief(text)}. Write it like tls://scheduler:8786.")
    if parts.scheme == "tcp" and not (network_is_trusted or _is_loopback(parts.hostname)):
        raise PrefetchError(
            f"--cluster {brief(address)} is not encrypted, so anyone on that network could run "
            "code on this node and read the images. Use tls://, or add --trust-cluster-network."
        )
    if not importlib.util.find_spec("distributed"):
        raise PrefetchError("--cluster needs Dask. In prefetchd's folder: pip install '.[cluster]'")
    return f"{parts.scheme}://{parts.netloc}"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
