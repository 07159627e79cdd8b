"""WebDataset and Hugging Face's streams over local shards: DataLoader's batches, and a resume."""

import itertools

import datasets
import pytest
import webdataset

from prefetchd import DataError, PrefetchClient
from tests.slow.launching import PROGRAMS, launch
from tests.support import torchrun

SHARDS, EACH = 8, 12


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    for shard in range(SHARDS):
        numbers = list(range(shard * EACH, (shard + 1) * EACH))
        datasets.Dataset.from_dict({"n": numbers}).to_parquet(folder / f"{shard}.parquet")
        with webdataset.TarWriter(str(folder / f"{shard}.tar")) as tar:
            for number in numbers:
                tar.write({"__key__": str(number), "cls": number})
    return folder


@pytest.fixture(scope="module")
def launches(shards, daemon):
    """The ranks of a whole run, and those of a new one from its checkpoints."""
    launcher = torchrun("datasets", "torch._dynamo", "webdataset")
    command = "env", f"PREFETCHD_SOCKET={daemon.directory}", *launcher, PROGRAMS / "with_streams.py"
    return [launch(shards / name, *command, shards)[0] for name in ("whole", "resumed")]


@pytest.mark.parametrize("stream", ["tars", "tables"])
def test_two_ranks_train_as_under_dataloader(launches, stream):
    ranks = launches[0]
    assert [rank[stream] for rank in ranks] == [rank[f"{stream} by torch"] for rank in ranks]
    first, second = (ranks[0][stream]["seen"][n] + ranks[1][stream]["seen"][n] for n in range(2))
    assert first != second
    assert sorted(first) == sorted(second) == list(range(SHARDS * EACH))


@pytest.mark.parametrize("stream", ["tars", "tables"])
def test_new_ranks_resume_exactly_in_mid_epoch(launches, stream):
    for whole, resumed in zip(*launches, strict=True):
        assert resumed[stream]["seen"] == [[], whole[stream]["seen"][1][12:]]
        assert resumed[stream]["weights"] == whole[stream]["weights"]


def test_the_pass_after_a_resume_from_hugging_faces_state_is_whole(daemon):
    def make():
        stream = datasets.Dataset.from_dict({"n": range(12)}).to_iterable_dataset()
        return PrefetchClient(stream, None, persistent_workers=True, socket=daemon.directory)

    with make() as first, make() as second:
        list(itertools.islice(first, 5))
        second.load_state_dict(first.state_dict())
        assert [row["n"] for _ in range(2) for row in second] == [*range(5, 12), *range(12)]


def tars(shards, **options):
    return webdataset.WebDataset(sorted(map(str, shards.glob("*.tar"))), **options)


def rest_and_resumed(make, daemon):
    first, second = (
        PrefetchClient(make().decode().to_tuple("cls"), 4, num_workers=2, socket=daemon.directory)
        for _ in range(2)
    )
    with first, second:
        batches = iter(first)
        for _ in range(5):
            next(batches)
        second.load_state_dict(first.state_dict())
        return [[numbers.tolist() for (numbers,) in rest] for rest in (batches, second)]


SEEDED = {
    "shards": lambda shards: tars(shards, shardshuffle=8, seed=1),
    "samples": lambda shards: tars(shards, shardshuffle=False).shuffle(16, seed=1),
}
UNSEEDED = {
    "samples": lambda shards: tars(shards, shardshuffle=8, detshuffle=True, seed=1).shuffle(16),
    "resampled": lambda shards: tars(shards, shardshuffle=False, resampled=True, seed=1).slice(48),
}


@pytest.mark.parametrize("shuffle", SEEDED)
def test_a_seeded_webdataset_resumes(shards, daemon, shuffle):
    rest, resumed = rest_and_resumed(lambda: SEEDED[shuffle](shards), daemon)
    assert resumed == rest
    assert len(rest) == 19


@pytest.mark.parametrize("shuffle", UNSEEDED)
def test_a_webdataset_that_seeds_itself_is_refused_at_the_resume(shards, daemon, shuffle):
    with pytest.raises(DataError, match="a replay gives other samples"):
        rest_and_resumed(lambda: UNSEEDED[shuffle](shards), daemon)
