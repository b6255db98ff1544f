"""Training a network in mini-batches."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from hashlib import blake2b
from inspect import signature
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.strategies import DDPStrategy
from torch import Tensor, nn
from torch.utils.data import DataLoader

from kinverify.devices import choose_devices
from kinverify.errors import require
from kinverify.files import staging_path
from kinverify.models.embedding import EmbeddingScorer
from kinverify.ops.hardware import native_bfloat16
from kinverify.progress import counter, say
from kinverify.training.stages import DIVERGED, StageReport, Stages, check_monitored_metrics, quiet_lightning, run_fit

FACES_A_DRAW = 4  # torchvision draws one transform a call, and a call for each face would starve a GPU
WARM_UP = 0.1
# The trainer's settings that change what is learnt. The others only place, watch or stop the training.
DECISIVE = "precision", "accumulate_grad_batches", "gradient_clip_val", "gradient_clip_algorithm", "limit_train_batches"


def usual_augmentation(size: int, strength: float) -> Callable[[Tensor], Tensor]:
    from torchvision.transforms import v2

    crop = v2.RandomResizedCrop(size, scale=(1 - 0.3 * strength, 1), ratio=(1 - 0.1 * strength, 1 + 0.1 * strength))
    light = v2.ColorJitter(0.4 * strength, 0.4 * strength, 0.3 * strength)
    return v2.Compose([crop, v2.RandomHorizontalFlip(), light]) if strength else nn.Identity()


def mixed_precision(device: torch.device) -> str:
    if device.type == "cuda":
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    return "bf16-mixed" if native_bfloat16() else "32-true"


@dataclass(frozen=True)
class KinPairs:
    pixels: Tensor  # (F, 3, size * size)
    members: Tensor  # (N, 2)
    families: Tensor  # (N,)
    augment: Callable[[Tensor], Tensor]
    batch: int

    def to(self, device: torch.device) -> "KinPairs":
        return replace(self, **{name: getattr(self, name).to(device) for name in ("pixels", "members", "families")})


class Tuning(LightningModule):
    """An epoch is a pass over the kin pairs. Draws follow from the batch's number, so that a run resumes exactly."""

    def __init__(
        self, model: EmbeddingScorer, loss: nn.Module, pairs: KinPairs, rates: tuple[float, float], epochs: int
    ) -> None:
        super().__init__()
        self.model, self.loss, self.pairs, self.rates, self.epochs = model, loss, pairs, rates, epochs
        self.seed, self.batches = torch.initial_seed(), math.ceil(len(pairs.members) / pairs.batch)
        self.name = ""
        self.advance: Callable[[], None] | None = None

    def train_dataloader(self) -> DataLoader[Any]:
        return DataLoader(range(self.batches), batch_size=None)  # type: ignore[arg-type]

    def configure_optimizers(self) -> Any:
        head = [self.model.projection, *self.loss.parameters()]
        parts = [each for each in self.model.backbone.parameters() if each.requires_grad], head
        groups = [{"params": part, "lr": rate} for part, rate in zip(parts, self.rates, strict=True)]
        optimizer = torch.optim.AdamW(groups, fused=True)
        steps = self.epochs * math.ceil(self.batches / self.trainer.accumulate_grad_batches)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: max(0, min((step + 1) / max(1, WARM_UP * steps), 1 - step / steps))
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def _seed(self, batch: int) -> None:
        seed = hash((self.seed, self.current_epoch, batch)) % 2**63
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def on_train_epoch_start(self) -> None:
        self.pairs = self.pairs.to(self.device)
        self._seed(-1)
        self.order = torch.randperm(len(self.pairs.members), device="cpu").tensor_split(self.batches)

    def training_step(self, batch: int) -> Tensor:
        self._seed(batch)
        rows = self.order[batch]
        # A parent and its child never share a draw, or the draw itself would pair them.
        sides = [self.model.faces(self.pairs.pixels[side]) for side in self.pairs.members[rows].T]
        with torch.autocast(self.device.type, enabled=False):
            faces = torch.cat([self.pairs.augment(few) for side in sides for few in side.split(FACES_A_DRAW)])
        parents, children = self.model.embed(self._features(faces)).chunk(2)
        with torch.autocast(self.device.type, enabled=False):
            loss = self.loss(parents, children, self.pairs.families[rows])
        self.log(f"{self.name}/objective", loss, batch_size=len(rows))
        self.log("objective", loss, batch_size=len(rows), logger=False, prog_bar=True)
        if self.advance:
            self.advance()
        return loss

    def _features(self, faces: Tensor) -> Tensor:
        """Each process reads its share of the batch and gets all the others', so no face loses any negatives."""
        if (processes := self.trainer.world_size) == 1:
            return self.model.read(faces)
        shares = torch.arange(len(faces) + -len(faces) % processes, device=faces.device).view(processes, -1)
        own = self.model.read(faces[shares[self.global_rank] % len(faces)])
        gathered: Any = self.all_gather(own, sync_grads=True)
        return gathered.flatten(0, 1)[: len(faces)]

    def on_train_epoch_end(self) -> None:
        check_monitored_metrics(self.trainer)
        if not self.advance and self.trainer.is_global_zero:
            say(f"{self.name}, epochs: {self.current_epoch + 1} of {self.trainer.max_epochs}")

    def on_fit_end(self) -> None:
        """Of its counters, Lightning brings none back from the processes that it starts."""
        done = {"steps_done": self.global_step, "epochs_done": self.current_epoch}
        self.trainer.callback_metrics.update({name: torch.tensor(count, device="cpu") for name, count in done.items()})


class _Progress(Callback):
    """Saves all that a resumed run needs, after each whole epoch."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.is_last_batch:
            # Lightning copies its file in from the temporary folder, so a kill could leave half of it.
            staged = staging_path(self.path.parent)
            trainer.save_checkpoint(staged)
            if trainer.is_global_zero:
                staged.replace(self.path)


def tune(module: Tuning, stages: Stages, name: str, key: str) -> None:
    """Run `module`, from where an earlier run with the same `key` stopped if `stages` has a folder for that."""
    module.name, started, device = stages.prefix + name, time.perf_counter(), module.pairs.pixels.device
    saved = stages.resume and stages.resume / _progress_name(key, stages)
    resumed = saved if saved and is_zipfile(saved) else None
    if resumed:
        say(f"Resuming {module.name} from {resumed}")
    allowed = stages.settings["max_epochs"]
    epochs = module.epochs if allowed < 0 else min(allowed, module.epochs)
    precision = stages.settings.get("precision") or mixed_precision(device)
    with quiet_lightning(), counter(f"{module.name}, batches", epochs * module.batches) as advance:
        callbacks, spread = [_Progress(saved)] if saved else [], _over_processes(stages)
        trainer = stages.fresh_trainer(device, callbacks, max_epochs=epochs, precision=precision, **spread)
        if spread:
            module.pairs = module.cpu().pairs.to(torch.device("cpu"))
        else:
            module.advance = advance
        run_fit(trainer, module.train(), resumed)
    steps, epochs_done = (int(trainer.callback_metrics[name]) for name in ("steps_done", "epochs_done"))
    require(steps, "the trainer's settings allow no step; allow at least one")
    require(all(each.isfinite().all() for each in module.model.parameters()), f"{module.name} {DIVERGED}")
    trainer.optimizers = []
    module.model.to(device).eval().zero_grad()
    left = max(0, 1 - epochs_done / module.epochs)
    stages.reports.append(StageReport(module.name, steps, left, not left, time.perf_counter() - started))


def _progress_name(key: str, stages: Stages) -> str:
    defaults, given = signature(Trainer).parameters, stages.settings
    changed = {name: given[name] for name in DECISIVE if name in given and given[name] != defaults[name].default}
    return (blake2b(repr((key, changed)).encode(), digest_size=8).hexdigest() if changed else key) + ".ckpt"


def _over_processes(stages: Stages) -> dict[str, Any]:
    """They are spawned for this stage alone. Lightning's usual way would run the whole program again in each."""
    if stages.processes == 1:
        return {}
    indices = [device.index for device in choose_devices(stages.settings)]
    return {
        "devices": stages.processes if None in indices else indices,
        "strategy": DDPStrategy(start_method="spawn", find_unused_parameters=True),
        "use_distributed_sampler": False,
    }
