"""The four trainers. Each replaces only the training loader, so validation is Ultralytics' own."""

from __future__ import annotations

from typing import Any

from ultralytics.models import yolo
from ultralytics.utils import LOGGER, RANK

from prefetchd.data.ops.op import Partners
from prefetchd.integrations.ultralytics.dataset import TrainingSet
from prefetchd.integrations.ultralytics.loader import TrainingLoader
from prefetchd.integrations.ultralytics.settings import check_settings

_LARGE_BATCH = 8


class _Prefetched:
    """What the trainers share. It comes before Ultralytics' class among their bases."""

    partners: Partners | None = None
    """Where a mosaic's other images come from. By default the batch, unless that is small."""

    args: Any
    data: dict[str, Any]
    device: Any

    def get_dataloader(
        self, dataset_path: Any, batch_size: int = 16, rank: int = 0, mode: str = "train"
    ) -> Any:
        """Make the loader of one split. Ultralytics calls it."""
        base: Any = super()
        if mode != "train":
            return base.get_dataloader(dataset_path, batch_size, rank, mode)
        warnings = check_settings(self.args, self.data, type(self))
        partners = self.partners or ("batch" if batch_size >= _LARGE_BATCH else "dataset")
        dataset = TrainingSet(dataset_path, self.data, self.args, partners)
        for warning in [*warnings, *dataset.warnings] if RANK <= 0 else ():
            LOGGER.warning(f"prefetchd: {warning}")
        return TrainingLoader(
            dataset,
            batch_size,
            self.args,
            shard=rank != -1,
            epoch=lambda: getattr(self, "epoch", 0),
            pin_memory=self.device.type != "cpu",
        )

    def preprocess_batch(self, batch: dict[str, Any]) -> Any:
        """Images arrive channels last, and are rearranged on the device. Ultralytics calls it."""
        batch["img"] = batch["img"].to(self.device, non_blocking=True).contiguous()
        base: Any = super()
        return base.preprocess_batch(batch)


class DetectionTrainer(_Prefetched, yolo.detect.DetectionTrainer):
    """Ultralytics' trainer for boxes, fed by prefetchd.

    Its hyperparameters become `recipes.ultralytics`. One that cannot be honoured raises a
    ValueError, or logs a warning, that names it.

    Example:
        >>> YOLO("yolo11n.yaml").train(data="data.yaml", trainer=DetectionTrainer)
    """


class SegmentationTrainer(_Prefetched, yolo.segment.SegmentationTrainer):
    """As `DetectionTrainer`, for instance masks.

    Example:
        >>> YOLO("yolo11n-seg.yaml").train(data="data.yaml", trainer=SegmentationTrainer)
    """


class PoseTrainer(_Prefetched, yolo.pose.PoseTrainer):
    """As `DetectionTrainer`, for keypoints.

    Example:
        >>> YOLO("yolo11n-pose.yaml").train(data="data.yaml", trainer=PoseTrainer)
    """


class OBBTrainer(_Prefetched, yolo.obb.OBBTrainer):
    """As `DetectionTrainer`, for oriented boxes.

    Example:
        >>> YOLO("yolo11n-obb.yaml").train(data="data.yaml", trainer=OBBTrainer)
    """
