"""Datasets that hold an open LMDB, an open HDF5 file or an Albumentations pipeline."""

import h5py
import lmdb
import numpy as np
import pytest
import torch

from prefetchd import PrefetchClient

ROWS = np.random.default_rng(0).integers(0, 256, (200, 3000), np.uint8)


class Holder(torch.utils.data.Dataset):
    def __init__(self, held, read):
        self.held, self.read = held, read

    def __len__(self):
        return len(ROWS)

    def __getitem__(self, index):
        return self.read(self.held, index)


def two_epochs(dataset, daemon, **options):
    with PrefetchClient(dataset, 4, socket=daemon.directory, **options) as loader:
        return np.concatenate([batch.numpy().copy() for _ in range(2) for batch in loader])


def from_transaction(transaction, index):
    return np.frombuffer(transaction.get(b"%d" % index), np.uint8).copy()


def from_environment(environment, index):
    with environment.begin() as transaction:
        return from_transaction(transaction, index)


@pytest.mark.parametrize("read", [from_environment, from_transaction])
def test_an_open_lmdb_is_inherited(tmp_path, daemon, read):
    with lmdb.open(str(tmp_path)) as environment, environment.begin(write=True) as transaction:
        for index, row in enumerate(ROWS):
            transaction.put(b"%d" % index, row.tobytes())
    with lmdb.open(str(tmp_path), readonly=True, lock=False) as environment:
        dataset = Holder(environment if read is from_environment else environment.begin(), read)
        assert np.array_equal(two_epochs(dataset, daemon), np.tile(ROWS, (2, 1)))
        assert np.array_equal(dataset[7], ROWS[7])


def test_an_open_hdf5_file_is_inherited(tmp_path, daemon):
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file.create_dataset("rows", data=ROWS, chunks=(1, 3000), compression="gzip")
    with h5py.File(tmp_path / "rows.h5") as file:
        dataset = Holder(file, lambda file, index: file["rows"][index])
        assert np.array_equal(two_epochs(dataset, daemon), np.tile(ROWS, (2, 1)))
        assert np.array_equal(dataset[7], ROWS[7])


@pytest.mark.parametrize("own_seed", [None, 137])
@pytest.mark.parametrize("persistent", [False, True])
def test_albumentations_draws_anew_for_each_sample_and_alike_in_a_rerun(
    daemon, own_seed, persistent
):
    import albumentations

    def augmented(seed):
        # The first draws from Python's kind of generator, and the second from NumPy's.
        steps = [albumentations.RandomBrightnessContrast(p=1), albumentations.GaussNoise(p=1)]
        pipelines = [albumentations.Compose([step], seed=own_seed) for step in steps]
        image = np.linspace(0.3, 0.6, 48, dtype=np.float32).reshape(4, 4, 3)
        dataset = Holder(
            pipelines, lambda held, _: np.stack([p(image=image)["image"] for p in held])
        )
        return two_epochs(dataset, daemon, shuffle=True, seed=seed, persistent_workers=persistent)

    samples = augmented(seed=1)
    for step in range(2):
        assert len({sample[step].tobytes() for sample in samples}) == len(samples)
    assert np.array_equal(augmented(seed=1), samples)
    assert not np.array_equal(augmented(seed=2), samples)
