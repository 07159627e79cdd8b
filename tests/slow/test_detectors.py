"""torchvision's detectors learn from built-in data, and from torchvision's own dataset."""

import pytest
import torch
import torchvision
from torchvision import tv_tensors
from torchvision.models import detection
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.transforms import v2

from prefetchd import ImageData, PrefetchClient, recipes
from tests.data.drawn import marked

pytestmark = pytest.mark.usefixtures("on_the_shared_daemon")


@pytest.mark.parametrize("task", ["mask", "keypoint"])
def test_torchvisions_detectors_train_on_the_batches(tmp_path, task):
    torch.manual_seed(0)
    body = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 8, 8), torch.nn.ReLU())
    small = {"min_size": 96, "max_size": 128, "box_batch_size_per_image": 16}
    small["rpn_anchor_generator"] = detection.rpn.AnchorGenerator(((32,), (64,)), ((1.0,),) * 2)
    backbone = BackboneWithFPN(body, {"1": "0"}, [8], 8)
    if task == "mask":
        data = ImageData(marked(tmp_path), recipes.mask_rcnn(96, scale=(0.8, 1.3)))
        small["mask_head"] = detection.mask_rcnn.MaskRCNNHeads(8, [8], 1)
        small["mask_predictor"] = detection.mask_rcnn.MaskRCNNPredictor(8, 8, 2)
        small["box_predictor"] = detection.faster_rcnn.FastRCNNPredictor(1024, len(data.classes))
        model = detection.MaskRCNN(backbone, **small)
    else:
        data = ImageData(marked(tmp_path), recipes.faster_rcnn((80, 96), 128), keypoints=True)
        small["keypoint_head"] = detection.keypoint_rcnn.KeypointRCNNHeads(8, [8])
        small["keypoint_predictor"] = detection.keypoint_rcnn.KeypointRCNNPredictor(8, 3)
        model = detection.KeypointRCNN(backbone, len(data.classes), **small)
    optimiser, own = torch.optim.Adam(model.parameters(), 2e-3), []
    with PrefetchClient(data, 3, shuffle=True, seed=0) as loader:
        for _ in range(8):
            (batch,) = loader
            losses = model(list(batch.images), batch.targets)
            optimiser.zero_grad()
            sum(losses.values()).backward()
            optimiser.step()
            own.append(losses[f"loss_{task}"].item())
    assert 0 < own[-1] < own[0]
    with torch.no_grad():
        found = batch.to_original(model.eval()(list(batch.images)))[0]
    assert (found["boxes"][:, 2:] <= batch.original_sizes[0].flip(0)).all()
    assert task != "mask" or list(found["masks"].shape[2:]) == batch.original_sizes[0].tolist()


@pytest.mark.filterwarnings("ignore")
def test_coco_detection_with_v2_transforms_trains_a_detector(shared_data):
    steps = [v2.ToImage(), v2.RandomHorizontalFlip(), v2.Resize(96), v2.ClampBoundingBoxes()]
    steps += [v2.SanitizeBoundingBoxes(), v2.ToDtype(torch.float32, scale=True)]
    dataset = torchvision.datasets.CocoDetection(
        shared_data / "coco/images",
        shared_data / "coco/annotations/instances.json",
        transforms=v2.Compose(steps),
    )
    dataset = torchvision.datasets.wrap_dataset_for_transforms_v2(dataset)
    torch.manual_seed(0)
    model = torchvision.models.detection.fasterrcnn_mobilenet_v3_large_320_fpn(
        weights_backbone=None, min_size=96, max_size=160, box_batch_size_per_image=32
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    losses = []
    loader = PrefetchClient(
        dataset, 2, sampler=[0, 1, 2, 3] * 5, collate_fn=lambda b: tuple(zip(*b, strict=True))
    )
    for images, targets in loader:
        assert isinstance(targets[0]["boxes"], tv_tensors.BoundingBoxes)
        loss = sum(model(images, targets).values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert sum(losses[-2:]) < sum(losses[:2])
