"""Shows finished scores to the user's loggers and callbacks, through Lightning's own loops."""

from collections.abc import Mapping
from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from kinverify.training.stages import Stages, quiet_lightning, report_setting_errors


class Scored(LightningModule):
    """One batch, whose output is every sample's score."""

    def __init__(self, scores: Tensor, metrics: Mapping[str, float]) -> None:
        super().__init__()
        self.scores, self.metrics = scores, metrics

    def predict_step(self, batch: int) -> Tensor:
        return self.scores

    def test_step(self, batch: int) -> Tensor:
        self.log_dict(self.metrics, batch_size=len(self.scores))
        return self.scores

    validation_step = test_step


def announce(
    loop: str, scores: Tensor, metrics: Mapping[str, float], trainer: Mapping[str, Any], device: torch.device
) -> None:
    """Run the `validate`, `test` or `predict` loop of a trainer with these settings."""
    with quiet_lightning(), report_setting_errors():
        run = getattr(Stages(trainer, mini_batches=True).trainer(device), loop)
        run(Scored(scores, metrics), range(1), **({} if loop == "predict" else {"verbose": False}))
