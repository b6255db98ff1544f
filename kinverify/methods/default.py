"""The model for someone who has no checkpoint."""

from functools import cache

import numpy as np
import torch

from kinverify import presets
from kinverify.methods.model import Model
from kinverify.methods.parts import from_plain
from kinverify.photos import Framing

PRESET = "cosine"
# From the preset on FIW's pairs: what `fit` records on the development part, and `evaluate` on all.
FIGURES = {"strangers": [[0.830, 0.041]] * 2, "same_person": 0.938, "equal_error_rate": 0.40}


@cache
def default_model(device: torch.device) -> Model:
    """It has no threshold, and so accepts nobody."""
    method = from_plain(presets.read_config(PRESET)["model"])
    training = {"data": None, "generated": False, "verdicts": False, "framing": Framing().to_plain(), **FIGURES}
    return Model(method, method.scorer().to(device).eval(), 1, np.inf, np.inf, np.empty(0, np.int64), training, device)
