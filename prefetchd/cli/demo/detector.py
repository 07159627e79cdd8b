"""A detector small enough for a CPU: each cell says whether an object's centre lies in it."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

STRIDE = 16


class Detector(nn.Module):
    """For each cell: objectness, the centre's offset, the log of the size, and class scores."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        width = 3
        for out, stride in ((16, 2), (32, 2), (48, 2), (64, 2), (64, 1), (64, 1)):
            layers += [nn.Conv2d(width, out, 3, stride, 1, bias=False), nn.BatchNorm2d(out)]
            layers.append(nn.ReLU())
            width = out
        self.layers = nn.Sequential(*layers, nn.Conv2d(width, 5 + classes, 1))

    def forward(self, images: Tensor) -> Tensor:
        cells: Tensor = self.layers(images).permute(0, 2, 3, 1)
        return cells


def detection_loss(cells: Tensor, targets: list[dict[str, Tensor]]) -> Tensor:
    owners = torch.cat([torch.full_like(t["labels"], i) for i, t in enumerate(targets)])
    single = torch.cat([target["iscrowd"] for target in targets]) == 0
    boxes = torch.cat([target["boxes"] for target in targets])[single] / STRIDE
    labels = torch.cat([target["labels"] for target in targets])[single]
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    column, row = centres.long().clamp(max=cells.shape[1] - 1).unbind(1)
    where = owners[single], row, column

    present = torch.zeros_like(cells[..., 0])
    present[where] = 1
    found = cells[where]
    shapes = torch.cat([centres % 1, (boxes[:, 2:] - boxes[:, :2]).clamp(min=0.1).log()], dim=1)
    per_object = functional.smooth_l1_loss(found[:, 1:5], shapes, reduction="sum")
    per_object = per_object + functional.cross_entropy(found[:, 5:], labels, reduction="sum")
    objectness = functional.binary_cross_entropy_with_logits(cells[..., 0], present)
    return 5 * objectness + per_object / max(1, len(labels))
