"""Ultralytics' trainers, with their training batches made by prefetchd's built-in path.

    YOLO("yolo11n.yaml").train(data="data.yaml", trainer=DetectionTrainer)

Ultralytics is no dependency of prefetchd: it is imported only with this package.
"""

from prefetchd.integrations.ultralytics.trainers import (
    DetectionTrainer,
    OBBTrainer,
    PoseTrainer,
    SegmentationTrainer,
)

__all__ = ["DetectionTrainer", "OBBTrainer", "PoseTrainer", "SegmentationTrainer"]
