"""Methods that take their descriptor as a setting, and the learning of those descriptors that need it."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from kinverify.data import Groups
from kinverify.features import Backbone, LearntDescriptor, PatchSIFT, Precomputed
from kinverify.features.patches import FACE_SIZE, describe_with
from kinverify.methods.base import Method, depends_on, with_settings
from kinverify.methods.face_files import FaceFiles
from kinverify.models.composite import EncodedScorer, Shape

if TYPE_CHECKING:
    from kinverify.training import Stages


class DescriptorMethod(Method):
    """Fits on what `descriptor` gives. If that is learnt, `fit` gets the codes of the encoder learnt for it."""

    def __init__(self, descriptor: nn.Module | None) -> None:
        super().__init__()
        self.descriptor = PatchSIFT(overlap=True, clip=1) if descriptor is None else descriptor

    @depends_on("descriptor")
    def describe(self, faces: Tensor) -> Tensor:
        return describe_with(self.descriptor, faces)

    def describe_files(self, files: FaceFiles) -> Tensor:
        if isinstance(self.descriptor, Backbone):
            return files.of(self.descriptor)
        return super().describe_files(files)

    def for_embeddings(self, blocks: int, dim: int) -> Method:
        return with_settings(self, descriptor=Precomputed(blocks, dim))


def blank_encoder(descriptor: nn.Module | None) -> nn.Module | None:
    return descriptor.encoder() if isinstance(descriptor, LearntDescriptor) else None


@torch.no_grad()
def encode(descriptor: nn.Module | None, descriptors: Tensor) -> tuple[nn.Module | None, Tensor]:
    """For a learnt descriptor, an encoder fitted on these training faces and their codes. Others need none."""
    if not isinstance(descriptor, LearntDescriptor):
        return None, descriptors
    encoder = descriptor.learn(descriptors)
    return encoder, encoder(descriptors)


def behind(encoder: nn.Module | None, scorer: nn.Module) -> nn.Module:
    return scorer if encoder is None else EncodedScorer(encoder, scorer)


def blank_scorer(method: Method) -> nn.Module:
    """`method.scorer()` for what `method.describe` gives."""
    return behind(blank_encoder(getattr(method, "descriptor", None)), method.scorer())


def fit_scorer(method: Method, descriptors: Tensor, groups: Groups, stages: "Stages") -> nn.Module:
    """`method.fit` for what `method.describe` gives."""
    encoder, codes = encode(getattr(method, "descriptor", None), descriptors)
    return behind(encoder, method.fit(codes, groups, stages)).eval()


def fit_scorers(method: Method, descriptors: Tensor, groups: Groups, stages: "Stages") -> list[nn.Module]:
    """`method.fit_folds` for what `method.describe` gives. The inner folds share an encoder, which sees no label."""
    encoder, codes = encode(getattr(method, "descriptor", None), descriptors)
    return [behind(encoder, scorer).eval() for scorer in method.fit_folds(codes, groups, stages)]


@torch.no_grad()
def view_shapes(module: nn.Module, views: Callable[[Tensor], list[Tensor]]) -> list[Shape]:
    """The shape of each of a face's `views`, which `module` computes."""
    device = next((tensor.device for tensor in (*module.eval().parameters(), *module.buffers())), "cpu")
    return [tuple(view.shape[1:]) for view in views(torch.zeros(1, 3, FACE_SIZE, FACE_SIZE, device=device))]
