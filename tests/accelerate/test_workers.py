"""Where and when acceleration is on, with a real daemon and workers."""

import os

import pytest
from torch.utils.data import DataLoader

import prefetchd
from prefetchd import PrefetchClient
from prefetchd.accelerate import Accelerator

pytestmark = pytest.mark.usefixtures("on_the_shared_daemon")


def is_accelerated():
    return bool(Accelerator._installed and Accelerator._installed.enabled)


class Reporting:
    """Each sample says whether it was accelerated. One may crash its worker if it is."""

    def __init__(self, crashes_at=None):
        self.crashes_at = crashes_at

    def __len__(self):
        return 3

    def __getitem__(self, index):
        if index == self.crashes_at and is_accelerated():
            os._exit(3)
        return is_accelerated()


def by_client(dataset, **options):
    with PrefetchClient(dataset, 1, **options) as loader:
        return [bool(batch) for batch in loader]


def by_dataloader(dataset):
    prefetchd.install(strict=True)
    try:
        return [bool(batch) for batch in DataLoader(dataset, num_workers=1)]
    finally:
        prefetchd.uninstall()


@pytest.mark.parametrize("load", [by_client, by_dataloader])
def test_it_is_on_in_workers_alone_unless_the_variable_turns_it_off(load, monkeypatch):
    assert load(Reporting()) == [True] * 3
    assert not is_accelerated()
    monkeypatch.setenv("PREFETCHD_ACCELERATE", "0")
    assert load(Reporting()) == [False] * 3


def test_the_keyword_turns_it_off():
    assert by_client(Reporting(), accelerate=False) == [False] * 3


@pytest.mark.parametrize("load", [by_client, by_dataloader])
def test_a_batch_that_crashed_its_worker_is_computed_by_the_libraries(load):
    assert load(Reporting(crashes_at=1)) == [True, False, True]
