"""MMEngine's Runner, with a hook that drops a step of the pipeline for the last two epochs."""

import torch
from mmengine.dataset import BaseDataset
from mmengine.evaluator import BaseMetric
from mmengine.hooks import Hook
from mmengine.model import BaseModel
from mmengine.runner import Runner, set_random_seed
from points import Points, finish, loss_of, network, weights


class Records(BaseDataset):
    def load_data_list(self):
        return [Points(16)[index] | {"mixed": False} for index in range(16)]


def mix(sample):
    return sample | {"x": sample["x"].flip(0), "mixed": True}


class Model(BaseModel):
    def __init__(self):
        super().__init__()
        self.network, self.mixed = network(), []

    def forward(self, mode, **batch):
        loss = loss_of(self.network, batch)
        if mode != "loss":
            return [{"loss": loss.item()}]
        self.mixed += batch["mixed"].tolist()
        return {"loss": loss}


class Loss(BaseMetric):
    def process(self, batch, outputs):
        self.results += outputs

    def compute_metrics(self, results):
        return {"loss": sum(result["loss"] for result in results)}


class StopMixing(Hook):
    """Persistent workers would keep the old pipeline, so MMDetection's hooks drop the iterator."""

    def before_train_epoch(self, runner):
        if runner.epoch == 2:
            runner.train_dataloader.dataset.pipeline.transforms.remove(mix)
            runner.train_dataloader._iterator = None


def loader(pipeline, shuffle):
    return {
        "dataset": Records(pipeline=pipeline),
        "sampler": {"type": "DefaultSampler", "shuffle": shuffle},
        "collate_fn": {"type": "default_collate"},
        "batch_size": 4,
        "num_workers": 2,
        "persistent_workers": True,
    }


if __name__ == "__main__":
    set_random_seed(0)  # The records are drawn before the Runner seeds anything.
    runner = Runner(
        model := Model(),
        "out",
        train_dataloader=loader([mix], shuffle=True),
        train_cfg={"by_epoch": True, "max_epochs": 4},
        optim_wrapper={"optimizer": torch.optim.SGD(model.parameters(), 0.01)},
        val_dataloader=loader([], shuffle=False),
        val_cfg={},
        val_evaluator=[Loss(prefix="val")],
        custom_hooks=[StopMixing()],
        default_hooks={"checkpoint": None},
        randomness={"seed": 7},
    )
    runner.train()
    finish(weights=weights(model), mixed=model.mixed, metrics=runner.val())
