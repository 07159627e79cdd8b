"""Hugging Face's Trainer under torchrun: it trains, evaluates, resumes and reads a stream."""

import datasets
import torch
import transformers
from points import Points, finish, loss_of, network, weights


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.network = network()

    def forward(self, x, labels):
        loss = loss_of(self.network, {"x": x, "labels": labels})
        return {"loss": loss, "logits": self.network(x)}


def metrics(evaluation):
    error = abs(evaluation.predictions - evaluation.label_ids)
    return {"count": len(error), "error": float(error.mean())}


def train(dataset, checkpoint=None, **more):
    transformers.set_seed(7)
    arguments = transformers.TrainingArguments(
        "out",
        use_cpu=True,
        ddp_backend="gloo",
        per_device_train_batch_size=4,
        per_device_eval_batch_size=4,
        learning_rate=0.01,
        max_steps=12,
        save_steps=8,
        dataloader_num_workers=2,
        disable_tqdm=True,
        report_to=[],
        **more,
    )
    trainer = transformers.Trainer(
        model := Model(), arguments, train_dataset=dataset, compute_metrics=metrics
    )
    trainer.train(checkpoint)
    found = trainer.evaluate(Points(25))
    return weights(model), {name: found[f"eval_{name}"] for name in ("count", "error", "loss")}


if __name__ == "__main__":
    transformers.set_seed(0)
    table = datasets.Dataset.from_list([Points(48)[index] for index in range(48)])
    finish(
        whole=train(Points(48)),
        resumed=train(Points(48), "out/checkpoint-8"),
        table=train(table, dataloader_persistent_workers=True),
        stream=train(table.to_iterable_dataset(4).shuffle(seed=1, buffer_size=8)),
    )
