"""Each mistake gives its own client a clear error, while another client goes on undisturbed."""

import pickle

import pytest

from prefetchd import BudgetError, DataError, ImageData, PrefetchClient, SampleError, recipes
from tests.support import RunningDaemon, digest, make_coco


@pytest.fixture(scope="module")
def bystander(tmp_path_factory, coco):
    flags, data = ["--workers", "2", "--memory", "256M"], ImageData(coco, recipes.letterbox(64))
    with (
        RunningDaemon(tmp_path_factory.mktemp("small") / "daemon", flags) as daemon,
        PrefetchClient(data, 4, socket=daemon.directory) as loader,
    ):
        yield daemon.directory, loader, [digest(batch) for batch in loader]


@pytest.fixture
def socket(bystander):
    directory, loader, expected = bystander
    batches = iter(loader)
    yield directory
    assert [digest(batch) for batch in batches] == expected


def test_a_missing_path(socket, tmp_path):
    with pytest.raises(DataError, match=r"nowhere\.json: No such file"):
        PrefetchClient(ImageData(tmp_path / "nowhere.json", []), socket=socket)


def test_malformed_json(socket, tmp_path, coco):
    (tmp_path / "cut.json").write_text(coco.read_text()[:-40])
    with pytest.raises(DataError, match=r"cut\.json: it is not valid JSON"):
        PrefetchClient(ImageData(tmp_path / "cut.json", []), socket=socket)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda file: file.write_bytes(b"no picture"), "damaged"),
        (lambda file: file.write_bytes(b""), "empty"),
        (lambda file: file.write_bytes(file.read_bytes()[:-600]), "truncated"),
        (lambda file: file.unlink(), "No such file"),
    ],
)
def test_an_undecodable_image(socket, tmp_path, damage, cause):
    path = make_coco(tmp_path / "data", 9)
    file = path.parent / "images/5.jpg"
    with PrefetchClient(ImageData(path, recipes.letterbox(64)), 3, socket=socket) as loader:
        damage(file)
        batches = iter(loader)
        next(batches)
        with pytest.raises(SampleError, match=rf"Rank 0 .* sample 5 .*5\.jpg.*{cause}") as caught:
            next(batches)
        assert next(batches).indices.tolist() == [6, 7, 8]
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.index, error.file) == (5, str(file))
    assert "Traceback" in error.traceback


def test_a_batch_too_large_for_the_budget(socket, coco):
    loader = PrefetchClient(ImageData(coco, recipes.letterbox(2048)), 32, socket=socket)
    with loader, pytest.raises(BudgetError, match=r"384 MiB.*256 MiB budget.*--memory"):
        next(iter(loader))


def test_escape_codes_in_a_name_stay_text(socket, tmp_path):
    with pytest.raises(DataError) as caught:
        PrefetchClient(ImageData(tmp_path / "a\x1b[2J\udcff.json", []), socket=socket)
    assert r"a\x1b[2J\udcff.json" in str(caught.value)
