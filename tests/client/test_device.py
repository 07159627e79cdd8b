import copy
import dataclasses
from collections import namedtuple

import pytest
import torch
from torchvision import tv_tensors

from prefetchd import ImageData, PrefetchClient, SampleError, recipes
from prefetchd_client.batches.bundles import copied_together
from prefetchd_client.batches.device import DeviceMover
from tests.client.fake_gpu import wait_until_prepared
from tests.data.drawn import marked
from tests.support import digest, in_ring, make_coco, python

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
pytestmark = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])

Pair = namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    value: torch.Tensor


def test_any_structure_keeps_its_types_strides_and_values(device):
    twice = torch.rand(2, 3, 4, 5).to(memory_format=torch.channels_last)
    boxes = tv_tensors.BoundingBoxes([[1, 2, 3, 4]], format="XYXY", canvas_size=(9, 9))
    odd = [torch.tensor(True), torch.empty(0, 4), torch.arange(9)[::2], torch.ones(1).expand(3)]
    odd += [torch.eye(2).to_sparse(), torch.ones(3, dtype=torch.bfloat16)]
    batch = {
        "pair": Pair(twice, twice),
        "boxes": boxes,
        "odd": [*odd],
        "own": Frozen(twice),
        1: "a",
    }
    moved = DeviceMover(device).send(batch)()
    assert moved["pair"].left is moved["pair"].right is moved["own"].value is not twice
    assert moved["pair"].left.stride() == twice.stride()
    assert (type(moved["boxes"]), moved["boxes"].canvas_size) == (type(boxes), (9, 9))
    for after, before in zip([moved["pair"].left, *moved["odd"]], [twice, *odd], strict=True):
        assert after.device.type == device
        torch.testing.assert_close(after.cpu(), before)


def test_staging_is_reused_and_no_batch_changes(device):
    mover, generator = DeviceMover(device), torch.Generator().manual_seed(0)
    sources = [torch.rand(50_000 + 997 * (n % 7), generator=generator) for n in range(40)]
    arrivals, buffers = [], set()
    for source in sources:
        arrivals.append(mover.send([source, source + 1]))
        buffers |= {staging.memory.data_ptr() for staging in mover._buffers}
    assert len(buffers) <= 5
    for staging in mover._buffers:
        assert len(staging.memory) < 1.15 * 2 * max(source.nbytes for source in sources)
        assert device == "cpu" or staging.memory.is_pinned()
    assert all(torch.equal(got()[0].cpu(), s) for got, s in zip(arrivals, sources, strict=True))


@pytest.mark.parametrize("recipe", [recipes.efficientdet(160), recipes.mask_rcnn(160)])
def test_built_in_batches_are_the_same_on_the_device(daemon, tmp_path, device, recipe):
    data, options = ImageData(marked(tmp_path), recipe), {"seed": 0, "socket": daemon.directory}
    loader = copy.deepcopy(PrefetchClient(data, 2, device=device, **options))
    for there, here in zip(loader, PrefetchClient(data, 2, **options), strict=True):
        assert there.images.device.type == there.padded().device.type == device
        torch.testing.assert_close(there.images.cpu(), here.images)
        torch.testing.assert_close(there.to("cpu").targets, here.targets)
        torch.testing.assert_close(there.to_original(), here.to_original(), check_device=False)


def test_running_a_batch_ahead_changes_no_order_error_or_checkpoint(daemon, tmp_path, device):
    path = make_coco(tmp_path, 12)
    (tmp_path / "images/6.jpg").write_bytes(b"no image")
    data, runs = ImageData(path, recipes.letterbox(160)), []
    for where in (None, device):
        runs.append([])
        with PrefetchClient(data, 2, seed=0, device=where, socket=daemon.directory) as loader:
            batches = iter(loader)
            for _ in range(6):
                if where and 0 < len(runs[-1]) != 3:
                    wait_until_prepared(batches)
                try:
                    batch = next(batches)
                except SampleError as error:
                    runs[-1].append(error.index)
                    continue
                assert not (where and in_ring(batch.images))
                runs[-1].append((digest(batch.to("cpu")), loader.state_dict()))
            assert list(batches) == []
    assert runs[0] == runs[1]
    assert runs[0][3] == 6


def test_a_users_dataset_arrives_on_the_device(daemon, device):
    dataset = [{"x": torch.full((3,), n), "name": str(n)} for n in range(4)]
    with PrefetchClient(dataset, 2, device=device, socket=daemon.directory) as loader:
        batches = list(loader)
        stats = loader.stats()
    assert [(b["x"].device.type, b["x"][:, 0].tolist(), b["name"]) for b in batches] == [
        (device, [0, 1], ["0", "1"]),
        (device, [2, 3], ["2", "3"]),
    ]
    assert stats["samples_per_second"] == 4 / stats["seconds"]
    assert 0 < stats["waiting"] <= 1


def test_making_a_client_leaves_cuda_to_later_forks(daemon, device):
    code = """
        import os, sys, torch
        from prefetchd import PrefetchClient
        options = {"device": sys.argv[1], "pin_memory": True, "socket": sys.argv[2]}
        batches = iter(PrefetchClient([1, 2], 2, **options))
        if not os.fork():
            print(torch.ones(1, device=sys.argv[1]).item(), flush=True)
            os._exit(0)
        os.wait()
        print(torch.cuda.is_initialized(), next(batches).device.type)
    """
    assert python(code, device, daemon.directory).communicate()[0] == f"1.0\nFalse {device}\n"


def test_pin_memory_pins_where_there_is_a_gpu(daemon, coco, device):
    options = {"pin_memory": True, "socket": daemon.directory}
    batch = next(iter(PrefetchClient(ImageData(coco, recipes.letterbox(160)), 4, **options)))
    pinned = batch.images.is_pinned(), batch.targets[1]["boxes"].is_pinned()
    assert pinned == (torch.cuda.is_available(),) * 2
    assert batch.to(device, non_blocking=True).images.device.type == device


def test_a_busy_device_never_sees_a_batch_change(device):
    """The host runs far ahead of the device, and its buffers grow and are reused meanwhile."""
    mover, sums = DeviceMover(device), []
    for number in range(30):
        batch = mover.send(torch.full((100_000 * (1 + number // 4),), number))()
        if device == "cuda":
            torch.cuda._sleep(20_000_000)
        sums.append(torch.stack([batch.min(), batch.max()]))
    assert torch.stack(sums).tolist() == [[number] * 2 for number in range(30)]


def test_a_loader_goes_on_outside_inference_mode(device):
    mover = DeviceMover(device)
    with torch.inference_mode():
        assert [mover.send(torch.ones(2))().tolist() for _ in range(2)] == [[1, 1]] * 2
    assert mover.send(torch.zeros(2))().tolist() == [0, 0]


def test_tensors_that_were_copied_together_are_apart_to_autograd(device):
    tensors = [torch.ones(2), torch.ones(2)]
    inputs, labels = copied_together(
        lambda change: list(map(change, tensors)), lambda flat: flat.to(device, copy=True)
    )
    loss = (inputs * (weight := torch.ones(2, requires_grad=True, device=device))).sum()
    labels -= 1
    loss.backward()
    assert weight.grad.tolist() == [1, 1]
