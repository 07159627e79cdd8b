import importlib.util

import pytest

from prefetchd import PrefetchError
from prefetchd.daemon.cluster_address import checked_address


@pytest.fixture(autouse=True)
def with_dask(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", bool)


@pytest.mark.parametrize("address", ["tls://scheduler:1", "tcp://127.0.0.9:1", "tcp://[::1]:1"])
def test_tls_and_loopback_are_accepted(address):
    assert checked_address(address, False) == address


@pytest.mark.parametrize(
    "address", ["tcp://scheduler:1", "scheduler:1", "TCP://localhost.example:1"]
)
def test_any_other_plain_address_needs_the_users_word(address):
    with pytest.raises(PrefetchError, match=r"not encrypted.*--trust-cluster-network"):
        checked_address(address, False)
    assert checked_address(address, True).startswith("tcp://")


@pytest.mark.parametrize(
    "address", ["scheduler", "ws://a:1", "tls://a:b", "tcp://a@localhost:1", "["]
)
def test_what_is_no_address_is_refused(address):
    with pytest.raises(PrefetchError, match="Write it like"):
        checked_address(address, True)


def test_without_dask_the_extra_is_named(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(PrefetchError, match=r"\[cluster\]"):
        checked_address("tls://a:1", False)
