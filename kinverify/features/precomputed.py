"""What stands for a user's own embeddings among a method's parts."""

from torch import Tensor, nn

from kinverify.errors import InputError


class Precomputed(nn.Module):
    """Records the shape of embeddings that were computed elsewhere, and so describes no face itself."""

    def __init__(self, blocks: int, dim: int) -> None:
        super().__init__()
        self.blocks, self.dim, self.shapes = blocks, dim, [(blocks, dim)]

    def forward(self, faces: Tensor) -> Tensor:
        raise InputError("this method takes precomputed embeddings; give them as --data.embeddings")
