"""A Lightning job that knows nothing of prefetchd. It prints images/s from the second epoch on.

Its model is tiny, so that loading sets the pace, as it does beside a fast GPU.
"""

import os
import sys
import time

import lightning
import torch
from torch.utils.data import DataLoader, Subset
from torchvision.datasets import CocoDetection, wrap_dataset_for_transforms_v2
from torchvision.transforms import v2

BATCH, EPOCHS, SIZE = 8, 3, 640


def collate(samples):
    images, targets = zip(*samples, strict=True)
    return torch.stack(images), targets


class Counter(lightning.LightningModule):
    """Learns to count an image's objects."""

    def __init__(self, top, workers):
        super().__init__()
        steps = [v2.ToImage(), v2.Resize((SIZE, SIZE)), v2.RandomHorizontalFlip()]
        steps = v2.Compose([*steps, v2.ToDtype(torch.float32, scale=True)])
        coco = CocoDetection(f"{top}/images", f"{top}/annotations/instances.json", transforms=steps)
        self.dataset, self.network = wrap_dataset_for_transforms_v2(coco), torch.nn.Conv2d(3, 1, 3)
        self.options = {"num_workers": workers, "persistent_workers": True, "collate_fn": collate}

    def train_dataloader(self):
        return DataLoader(self.dataset, BATCH, shuffle=True, **self.options)

    def val_dataloader(self):
        return DataLoader(Subset(self.dataset, range(8 * BATCH)), BATCH, **self.options)

    def training_step(self, batch):
        images, targets = batch
        counts = torch.tensor([len(target.get("labels", ())) for target in targets])
        return (self.network(images[..., ::16, ::16]).mean((1, 2, 3)) - counts).abs().mean()

    def validation_step(self, batch):
        self.log("loss", self.training_step(batch), batch_size=BATCH, sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)

    def on_train_epoch_start(self):
        if self.current_epoch == 1:
            self.begun = time.perf_counter()

    def on_train_end(self):
        rate = (EPOCHS - 1) * len(self.dataset) / (time.perf_counter() - self.begun)
        self.print(f"images/s: {rate}")


if __name__ == "__main__":
    lightning.seed_everything(0, workers=True)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    ranks = {"accelerator": "cpu", "devices": int(os.environ["WORLD_SIZE"]), "strategy": "ddp"}
    trainer = lightning.Trainer(max_epochs=EPOCHS, enable_model_summary=False, **ranks, **quiet)
    trainer.fit(Counter(sys.argv[1], int(sys.argv[2])))
