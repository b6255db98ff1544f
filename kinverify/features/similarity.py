"""Where two faces resemble each other, worked out once for each pair."""

from collections import OrderedDict
from hashlib import blake2b

import torch
from torch import Tensor

from kinverify.features.dense import DenseSIFT
from kinverify.ops import flow_chunks, map_chunks, similarity_maps
from kinverify.progress import counter

LEVELS = 255
KEPT_MAPS = 2**16  # 270 MB


class FlowSimilarity:
    """Gives `ops.similarity_maps` of pairs of gray faces, in steps of 1/255.

    It remembers its latest maps by the faces' pixels, so that all the folds of an evaluation share one pair of flows.
    """

    def __init__(self, flow: bool = True) -> None:
        self.flow, self.sift = flow, DenseSIFT()
        self.known: OrderedDict[tuple[bytes, bytes], Tensor] = OrderedDict()

    @torch.no_grad()
    def __call__(self, gray: Tensor, pairs: Tensor) -> Tensor:
        """`(2, N, H, W)` for `pairs (N, 2)` of indices into `gray (F, 1, H, W)`: a map for each face of a pair."""
        used, pairs = pairs.unique(return_inverse=True)
        gray = gray[used]
        names = [blake2b(face.tobytes(), digest_size=16).digest() for face in gray.cpu().numpy()]
        keys = [(names[first], names[second]) for first, second in pairs.tolist()]
        sides = keys + [(second, first) for first, second in keys]
        maps = {key: self.known[key] for key in sides if key in self.known}
        missing = {frozenset(key): row for row, key in enumerate(keys) if not (key in maps and key[::-1] in maps)}
        rows = list(missing.values())
        for row, (there, back) in zip(rows, self._compute(gray, pairs[rows]), strict=True):
            maps[keys[row]], maps[keys[row][::-1]] = there, back
        self.known.update(maps)
        while len(self.known) > KEPT_MAPS:
            self.known.popitem(last=False)
        return torch.stack([maps[key] for key in sides]).to(gray).div_(LEVELS).unflatten(0, (2, -1))

    def _compute(self, gray: Tensor, pairs: Tensor) -> list[Tensor]:
        """Each pair's two maps `(2, H, W)`, as bytes on the CPU."""
        parts = flow_chunks(len(pairs), gray[0].numel(), gray.device)
        with counter("SIFT flow, batches", len(parts)) as advance:

            def solve(part: slice) -> Tensor:
                maps = similarity_maps(self.sift(gray[pairs[part, 0]]), self.sift(gray[pairs[part, 1]]), self.flow)
                advance()
                return maps.mul_(LEVELS).round_().byte().transpose(0, 1).cpu()

            return [pair for maps in map_chunks(solve, parts, gray.device) for pair in maps]
