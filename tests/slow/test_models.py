"""Small models with random weights train through the loops of docs/models.md, as they stand."""

import re

import pytest
import torch
import transformers
from torchvision.models import detection, segmentation

from prefetchd import recipes
from prefetchd.cli.demo.shapes import draw_dataset
from tests.support import ROOT, make_coco

PAGE = ROOT / "docs/models.md"


@pytest.fixture
def page(on_the_shared_daemon):
    """The page's names, and `losses`, which has each step's."""
    names = {"losses": (losses := [])}
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", PAGE.read_text(), re.S | re.M)), names)
    step = names["step"]
    names["step"] = lambda optimizer, loss: (losses.append(loss.item()), step(optimizer, loss))
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield names
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    return draw_dataset(tmp_path_factory.mktemp("shapes"), 8)


def learns(page, loop, model, epochs, *arguments):
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    for _ in range(epochs):
        page[loop](model, optimizer, *arguments)
    first, last = torch.tensor(page["losses"]).chunk(2)
    return last.mean() < first.mean()


def test_a_segmentation_model_trains(page, shapes):
    model = segmentation.lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=4)
    assert learns(page, "train_semantic", model, 6, shapes, 64)
    assert next(page["segment"](model, shapes, 64)).shape in [(360, 480), (480, 360), (400, 400)]


def test_a_hugging_face_detr_trains(page, shapes):
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"]
    )
    sizes = {"d_model": 32, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "num_queries": 6}
    config = transformers.DetrConfig(
        backbone_config=backbone, encoder_layers=1, decoder_layers=1, num_labels=3, **sizes
    )
    model = transformers.DetrForObjectDetection(config).train()
    assert learns(page, "train_detr", model, 8, shapes, recipes.detr((64, 96), 128))


def test_a_hugging_face_rtdetr_takes_the_same_loop(page, shapes):
    backbone = transformers.RTDetrResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16, 16, 16], depths=[1] * 4, out_indices=[2, 3, 4]
    )
    sizes = dict.fromkeys(
        ["d_model", "encoder_hidden_dim", "encoder_ffn_dim", "decoder_ffn_dim"], 32
    )
    sizes |= {"encoder_in_channels": [16] * 3, "decoder_in_channels": [32] * 3, "num_queries": 8}
    config = transformers.RTDetrConfig(
        backbone_config=backbone, decoder_layers=1, num_labels=3, **sizes
    )
    model = transformers.RTDetrForObjectDetection(config).train()
    page["train_detr"](model, torch.optim.Adam(model.parameters()), shapes, recipes.rtdetr(96))
    assert torch.tensor(page["losses"]).isfinite().sum() == 4


def test_torchvisions_detectors_see_the_recipes_own_sizes(page, shapes):
    backbone = torch.nn.Conv2d(3, 8, 8, 8)
    backbone.out_channels = 8
    anchors = detection.rpn.AnchorGenerator(((16, 32),), ((1.0,),))
    few = {"box_batch_size_per_image": 8, "rpn_post_nms_top_n_test": 4, "box_score_thresh": 0}
    model = detection.MaskRCNN(backbone, 4, rpn_anchor_generator=anchors, **few)
    seen = []
    model.transform.register_forward_hook(lambda _, given, out: seen.append((given[0], out[0])))
    optimizer = torch.optim.SGD(model.parameters(), 1e-4)
    page["train_rcnn"](
        model, optimizer, shapes, recipes.mask_rcnn(96, scale=(0.7, 2), copy_paste=1)
    )
    assert torch.tensor(page["losses"]).isfinite().sum() == 4
    found = dict(page["detect"](model, shapes, recipes.faster_rcnn(72, train=False)))
    assert all([i.shape[1:] for i in given] == out.image_sizes for given, out in seen)
    assert {min(size) for _, out in seen[4:] for size in out.image_sizes} == {72}
    assert all(min(own["masks"].shape[2:]) in (360, 400) for own in found.values())


def test_the_yolox_loop_gives_floats_and_padded_rows(page, tmp_path):
    weight = torch.ones(1, requires_grad=True)

    def model(images, rows):
        assert (images.dtype, images.shape[1:], rows.shape[1:]) == (
            torch.float32,
            (3, 64, 64),
            (120, 5),
        )
        return {"total_loss": weight * images.max()}

    page["train_yolox"](model, torch.optim.SGD([weight], 0), make_coco(tmp_path, 4), 64)
    assert page["losses"][0] > 100
