from types import SimpleNamespace

from msgspec.structs import replace

from prefetchd import ImageData, recipes
from prefetchd.data.request import ImageRequest
from prefetchd.worker.exporting import reference_of
from prefetchd_client.protocol import layout
from prefetchd_client.protocol.encoding import Decoder, encode
from prefetchd_client.protocol.ordering import Asked


def test_a_jobs_storage_keys_are_not_in_what_goes_to_a_cluster(coco, tmp_path):
    described = ImageData(coco, recipes.letterbox(32))._describe(Asked()).spec.description
    request = Decoder(ImageRequest)(described)
    keyed = encode(replace(request, variables={"AWS_SECRET_ACCESS_KEY": "hunter2"}))
    (batch := layout.HeapBlock()).reserve(b"header", [8])
    with open(tmp_path / "export", "w+b", buffering=0) as file:
        assert reference_of(SimpleNamespace(description=keyed), batch.block, file).digest
    exported = (tmp_path / "export").read_bytes()
    assert bytes(coco) in exported
    assert b"hunter2" not in exported
