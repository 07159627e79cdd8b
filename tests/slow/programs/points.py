"""What the training programs here share. Each saves its results in the working directory."""

import gc
import random

import numpy as np
import torch
import torch.distributed as dist


class Points(torch.utils.data.Dataset):
    def __init__(self, count):
        self.x = torch.randn(count, 4, generator=torch.Generator().manual_seed(count))

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        noise = torch.randn(4) + random.random() + np.random.rand()  # Stands for augmentation.
        return {"x": self.x[index] + 0.1 * noise, "labels": self.x[index].sum(0, keepdim=True)}


def network():
    """With dropout, so that one draw more or less from torch's generator changes the weights."""
    return torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))


def loss_of(model, batch):
    return torch.nn.functional.mse_loss(model(batch["x"]), batch["labels"])


def step(model, batch):
    model.zero_grad()
    loss_of(model, batch).backward()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter -= 0.01 * parameter.grad


def weights(model):
    return torch.nn.utils.parameters_to_vector(model.parameters()).tolist()


def finish(**results):
    torch.save(results, f"rank{dist.get_rank() if dist.is_initialized() else 0}.pt")
    if dist.is_initialized():
        gc.collect()  # A model that outlives its gloo group can abort the exit.
        dist.destroy_process_group()
