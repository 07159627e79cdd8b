"""Several views of an image, a user's own ops, the newer ops, previews and COCO's results."""

import contextlib
import io
import json

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.transforms.v2 import functional

from prefetchd import ImageData, PrefetchClient, Recipe, ops, recipes
from prefetchd.images.image_file import ImageFile
from tests.data.shades import whole
from tests.support import python


def unchanged(image, target):
    return image, target


@pytest.mark.parametrize("more", [[], [unchanged]])
def test_views_have_one_decoding_and_their_own_draws(coco, monkeypatch, more):
    decoded, decode = [], ImageFile.decode
    spy = lambda self, *how: decoded.append(self.path) or decode(self, *how)  # noqa: E731
    monkeypatch.setattr(ImageFile, "decode", spy)
    large, small = [ops.RandomResizedCrop(96, (0.3, 1)), *more], [ops.RandomCrop(40), *more]
    images, _ = ImageData(coco, [ops.Views([large] * 2 + [small] * 3), ops.Flip()])[1]
    assert [image.shape[-1] for image in images] == [96, 96, 40, 40, 40]
    assert not images[0].equal(images[1])
    assert len(decoded) == 1


def test_each_view_has_its_targets_and_shares_the_ops_before(coco, on_the_shared_daemon):
    views = ops.Views([[], Recipe([ops.Flip(1)]), unchanged])
    data = ImageData(coco, [ops.RandomResizedCrop(48), views])
    batch = next(iter(PrefetchClient(data, 8, device="cpu"))).to("cpu")
    (plain, mirrored, called), _ = batch
    assert plain.equal(batch.images)
    assert plain.equal(called)
    assert (plain.flip(3).int() - mirrored).abs().max() <= 1
    for ours, theirs in zip(batch.targets, batch.view(1).targets, strict=True):
        assert torch.allclose(48 - ours["boxes"][:, 2], theirs["boxes"][:, 0], atol=1e-3)
    with pytest.raises(ValueError, match="only one"):
        Recipe([views, views])


def test_views_that_are_recipes_bring_their_output(coco):
    floats, plain = recipes.classify_train(8, normalize=True), recipes.classify_train(8)
    assert ImageData(coco, [ops.Views([floats] * 2)])[0][0][1].dtype == torch.float32
    with pytest.raises(ValueError, match="differ in their Output"):
        Recipe([ops.Views([floats, plain])])


def test_the_newer_ops_match_torchvision(coco):
    image, target = ImageData(coco, [])[1]
    turned, moved = ImageData(coco, [ops.Rotate90([1])])[1]
    assert turned.equal(image.rot90(1, (1, 2)))
    assert moved["boxes"][:, 0].equal(target["boxes"][:, 1])
    assert ImageData(coco, [ops.Solarize()])[1][0].equal(functional.solarize(image, 128))
    blurred = ImageData(coco, [ops.GaussianBlur(2)])[1][0].int()
    assert (blurred - functional.gaussian_blur(image, 13, 2.0)).abs().max() <= 1


def test_an_op_in_a_users_script_runs_on_the_daemon(coco, daemon):
    code = """
        import sys
        from prefetchd import ImageData, Output, PrefetchClient, Recipe
        from prefetchd.data.geometry import Affine
        from prefetchd.data.ops.op import Sized

        class Transpose(Sized, frozen=True):
            p: float = 0.5
            def check(self):
                super().check()
            def apply(self, scene, draw):
                scene = scene.resized(*self.width_and_height)
                return scene.mapped(Affine(0, 1, 0, 1, 0, 0), scene.height, scene.width)

        data = ImageData(sys.argv[1], Recipe([Transpose((8, 20), p=1)], Output(arrays="numpy")))
        print(next(iter(PrefetchClient(data, 2, socket=sys.argv[2]))).images.shape)
    """
    assert python(code, coco, daemon.directory).communicate()[0] == "(2, 3, 20, 8)\n"


def test_a_preview_shows_the_users_recipe_in_a_notebook(coco):
    recipe = recipes.yolox(64, dtype="float32", mean=0.5, partners="batch")
    sheet = ImageData(coco, recipe).preview(4, cell=64)
    assert sheet._repr_png_().startswith(b"\x89PNG")
    assert sheet != ImageData(coco, recipe).preview(4, cell=64, seed=1)
    white = ImageData(coco, [ops.Views([lambda image, target: (image | 255, target)] * 2)])
    assert (np.asarray(white.preview(1, cell=64)) == 255).mean() > 0.25


def test_perfect_predictions_score_one_in_coco(coco):
    batch = whole(ImageData(coco, recipes.faster_rcnn(96, 128, train=False)))
    found = [{"boxes": t["boxes"], "labels": t["labels"]} for t in batch.targets]
    rows = [torch.column_stack([t["boxes"], t["labels"] * 0 + 1, t["labels"]]) for t in found]
    results = json.loads(json.dumps(batch.to_coco(found)))
    assert batch.to_coco(rows) == results
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = json.loads(coco.read_text()) | {"info": {}}
        for number, annotation in enumerate(truth.dataset["annotations"], 1):
            annotation |= {"id": number, "area": 1.0, "iscrowd": 0}
        truth.createIndex()
        scoring = COCOeval(truth, truth.loadRes(results), "bbox")
        scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    assert scoring.stats[0] == pytest.approx(1)
