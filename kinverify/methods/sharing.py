"""Descriptors that several methods share."""

from functools import lru_cache
from pathlib import Path

import torch

from kinverify.data import Dataset, read_faces
from kinverify.features import Backbone
from kinverify.methods.base import Method
from kinverify.methods.faces import DescribedFaces
from kinverify.methods.parts import to_plain

KEPT = 2  # sets of images: one to train on and one to test on


def networks(method: Method) -> list[str]:
    """What settings do not show of its backbones: their weights, and a user's own arguments."""
    return [part.identity().hex() for part in list(method.modules()) if isinstance(part, Backbone)]


def descriptor_key(method: Method) -> str:
    """Equal for methods that describe faces alike."""
    describe, plain = type(method).describe, to_plain(method)
    settings = [plain["init_args"].get(name) for name in getattr(describe, "settings", ())]
    # A subclass that fixes a setting, and so does not take it, may describe faces in a way of its own.
    shared = hasattr(describe, "settings") and None not in settings
    return repr((describe.__module__, describe.__qualname__, settings if shared else plain, networks(method)))


class SharedFaces:
    """Remembers the last images and descriptors, for methods that come in the order of their `descriptor_key`."""

    def __init__(self) -> None:
        self.images = lru_cache(KEPT)(read_faces)
        self.key = ""
        self.described: dict[tuple[Path, ...], DescribedFaces] = {}

    def of(self, data: Dataset, method: Method, device: torch.device) -> DescribedFaces:
        if data.embeddings is not None or data.aligned:
            return DescribedFaces.of(data, method, device, colour=True)
        paths, key = tuple(data.paths), descriptor_key(method.to(device).eval())
        kept = list(self.described.items())[-KEPT:] if key == self.key else []
        self.key, self.described = key, dict(kept)
        if paths not in self.described:
            self.described[paths] = DescribedFaces.read(
                paths, method, device, lambda _: self.images(paths), colour=True
            )
        return self.described[paths]
