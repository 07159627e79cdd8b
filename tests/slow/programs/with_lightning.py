"""Lightning on two ranks: two epochs with persistent workers, and a third from the checkpoint."""

import lightning
import torch
from points import Points, finish, loss_of, network, weights
from torch.utils.data import DataLoader


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = network()

    def training_step(self, batch):
        return loss_of(self.network, batch)

    def validation_step(self, batch):
        self.log("loss", loss_of(self.network, batch), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01, momentum=0.9)

    def train_dataloader(self):
        return DataLoader(Points(48), 4, shuffle=True, num_workers=2, persistent_workers=True)

    def val_dataloader(self):
        return DataLoader(Points(24), 4, num_workers=2, persistent_workers=True)


def fit(epochs, checkpoint=None):
    lightning.seed_everything(7, workers=True)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    trainer = lightning.Trainer(
        accelerator="cpu", devices=2, strategy="ddp", max_epochs=epochs, **quiet
    )
    trainer.fit(model := Model(), ckpt_path=checkpoint)
    trainer.save_checkpoint(f"{epochs}.ckpt")
    return trainer.global_step, weights(model), trainer.callback_metrics["loss"].item()


if __name__ == "__main__":
    finish(first=fit(2), resumed=fit(3, "2.ckpt"))
