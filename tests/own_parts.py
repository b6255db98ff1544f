"""What a user might write: a method, a descriptor and a callback."""

from typing import ClassVar

import torch
from pytorch_lightning import Callback
from torch import nn

from kinverify.methods import Method


class CentredCosine(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("centre", torch.empty(0))

    def forward(self, descriptors, members):
        faces = (descriptors[members] - self.centre).flatten(2)
        return torch.cosine_similarity(faces[:, :-1], faces[:, -1:], dim=-1).mean(1)


class Cosine(Method):
    def __init__(self, power: float = 1.0):
        super().__init__()
        self.power = power

    def describe(self, faces):
        return faces.flatten(2) ** self.power

    def scorer(self):
        return CentredCosine()

    def fit(self, descriptors, groups, stages):
        scorer = self.scorer()
        scorer.centre = descriptors[groups.members.ravel()].mean(0)
        return scorer


class Thumbnail(nn.Module):
    """Its weights are random, so a checkpoint must carry them."""

    def __init__(self):
        super().__init__()
        self.filters = nn.Conv2d(1, 8, 16, stride=16)

    def forward(self, gray):
        return self.filters(gray).flatten(2).mT


class Witness(Callback):
    events: ClassVar[list] = []

    def on_train_epoch_end(self, trainer, module):
        self.events.append((module.name, float(trainer.callback_metrics["residual"])))

    def on_test_batch_end(self, trainer, module, outputs, *_):
        self.events.append(("test", len(outputs)))


class SmallNetwork(nn.Module):
    """It does not keep its argument, as most networks do not."""

    def __init__(self, width: int = 8):
        super().__init__()
        self.stem = nn.Conv2d(3, width, 4, stride=4)
        self.body = nn.Sequential(nn.ReLU(inplace=True), nn.Conv2d(width, 16, 2, stride=2), nn.Flatten())

    def forward(self, images):
        return self.body(self.stem(images))


class PullTogether(nn.Module):
    def forward(self, parents, children, families):
        return -(parents * children).sum(-1).mean() + (parents @ children.T).square().mean()
