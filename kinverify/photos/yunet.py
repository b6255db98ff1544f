"""kornia's YuNet (Wu et al., 2023), decoded a batch at a time."""

import io
import warnings
from contextlib import redirect_stderr, redirect_stdout
from functools import lru_cache
from hashlib import blake2b
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from kornia.geometry.bbox import nms
from kornia.metrics import mean_iou_bbox
from kornia.models.yunet import YuNet
from kornia.models.yunet.processors import decode
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from kinverify.errors import InputError, require
from kinverify.ops import chunk_slices
from kinverify.photos.detector import Detector
from kinverify.progress import say

WEIGHTS = "yunet_final.pth"
ANCHORS = {8: (10, 16, 24), 16: (32, 48), 32: (64, 96), 64: (128, 192, 256)}  # their widths at each stride
VARIANCES = [0.1, 0.2]
CANDIDATE = 0.0
OVERLAP = 0.3


class YuNetDetector(Detector):
    """Its confidence is the log-odds of a face. kornia's also weighs the box's quality, which swings with its size."""

    name, smallest, close_up, likely, sure = "YuNet", 16, 96, 3.0, 8.0

    def __init__(self, network: YuNet, device: torch.device) -> None:
        network.phase = "logits"  # in the phase "test" it gives probabilities, which saturate
        weights = b"".join(tensor.numpy().tobytes() for tensor in network.state_dict().values())
        self.identity = blake2b(weights, digest_size=8).hexdigest()
        self.network, self.device = _fused(network.eval()).to(device, memory_format=torch.channels_last), device  # type: ignore[call-overload]

    @torch.no_grad()
    def scan(self, images: Tensor) -> list[np.ndarray]:
        anchors = _anchors(*images.shape[2:])
        found: list[np.ndarray] = []
        for part in chunk_slices(len(images), 48 * images[0, 0].numel(), self.device):
            output = self.network(images[part].to(self.device).flip(1).float())  # it takes BGR
            confidences = output["conf"][..., 1] - output["conf"][..., 0]
            image, anchor = (confidences > CANDIDATE).nonzero(as_tuple=True)
            points = decode(output["loc"][image, anchor].cpu(), anchors[anchor.cpu()], VARIANCES)[:, :8]
            rows = torch.cat([points, confidences[image, anchor, None].cpu()], 1)
            found += map(_merged, rows.split(image.bincount(minlength=len(confidences)).tolist()))
        return found


def _merged(rows: Tensor) -> np.ndarray:
    """One row a face. Its points are a mean over the anchors that found it, which is steadier than the best one's."""
    if not len(rows):
        return rows.numpy()
    best = rows[nms(rows[:, :4], rows[:, 8], OVERLAP)]
    weights = (mean_iou_bbox(best[:, :4], rows[:, :4]) > 0.5) * (rows[:, 8] - best[:, 8:]).clamp(max=0).div(2).exp()
    return torch.cat([weights @ rows[:, :8] / weights.sum(1, keepdim=True), best[:, 8:]], 1).numpy()


@lru_cache(32)
def _anchors(height: int, width: int) -> Tensor:
    """Centres and sizes in pixels, in the network's order. kornia builds them in a Python loop, for every image."""
    levels = []
    for stride, widths in ANCHORS.items():
        rows, columns = ((np.arange((side + 1) // 2 * 2 // stride) + 0.5) * stride for side in (height, width))
        y, x, size = np.meshgrid(rows, columns, widths, indexing="ij")
        levels.append(np.stack([x, y, size, size], -1).reshape(-1, 4))
    return torch.from_numpy(np.concatenate(levels)).float()


def _fused(network: YuNet) -> YuNet:
    for block in list(network.modules()):
        for (first, convolution), (second, norm) in pairwise(list(block.named_children())):
            if isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(block, first, fuse_conv_bn_eval(convolution, norm))
                setattr(block, second, nn.Identity())
    return network


def from_file(path: Path) -> YuNet:
    require(path.is_file(), f"the detector's weights {path} do not exist; name kornia's {WEIGHTS}")
    network = YuNet("test", pretrained=False)
    try:
        network.load_state_dict(torch.load(path, "cpu", weights_only=True))
    except Exception as error:  # foreign bytes fail in ways that torch does not list
        raise InputError(f"{path} holds no weights of kornia's YuNet; name its {WEIGHTS}") from error
    return network


def published() -> YuNet | None:
    """From torch's cache, or else by kornia's download. None if that fails."""
    if not Path(torch.hub.get_dir(), "checkpoints", WEIGHTS).is_file():
        say("Downloading the face detector YuNet, once. No image leaves this machine.")
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()), redirect_stdout(io.StringIO()):
            return YuNet("test", pretrained=True)
    except RuntimeError, OSError:
        return None
