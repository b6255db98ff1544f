"""`finetune`: a backbone trained end to end, so that kin lie close together."""

import math
from collections.abc import Callable
from copy import deepcopy
from hashlib import blake2b
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from kinverify.data import Groups
from kinverify.errors import require
from kinverify.features import Backbone, OnnxBackbone
from kinverify.features.patches import resized
from kinverify.methods.base import Method, as_tensors
from kinverify.methods.face_files import FaceFiles
from kinverify.models.embedding import ContrastiveLoss, EmbeddingScorer
from kinverify.ops import shrunk_whitening

if TYPE_CHECKING:
    from kinverify.training import Stages

SHRINKAGE = 1.0
MOST_WHITENED_PAIRS = 2000
MOST_CENTRED_FACES = 500


class FineTuned(Method):
    """Trains a backbone and a linear head on batches of kin pairs, and scores by the cosine.

    Args:
        backbone: Its layers and summaries are each averaged over their blocks, and joined.
        loss: Takes unit vectors (N, dim) of parents and of their children, and the families (N,). Null is contrastive.
        trained: The share of the backbone's weights that is trained, from its last layer back.
        epochs: Passes over the kin pairs.
        batch: Kin pairs in a batch. Each face's negatives are the batch's other families.
        rate: AdamW's highest learning rate, for the backbone.
        head_rate: The same for the head, which starts as the whitening of kin differences.
        augmentation: The strength, from 0 to 1, of the random crops and changes of light.
    """

    pairwise = further_negatives = trains_network = True
    takes_embeddings = False

    def __init__(
        self,
        backbone: Backbone,
        loss: nn.Module | None = None,
        trained: float = 0.33,
        epochs: int = 3,
        batch: int = 32,
        rate: float = 2e-5,
        head_rate: float = 1e-4,
        augmentation: float = 1.0,
    ) -> None:
        super().__init__()
        require(not isinstance(backbone, OnnxBackbone), "an ONNX network cannot be trained; use it in a fusion")
        require(0 < trained <= 1 and 0 <= augmentation <= 1, "trained and augmentation must lie from 0 to 1")
        require(epochs > 0 and batch > 1 and min(rate, head_rate) >= 0, "epochs, batch or a rate is too low")
        self.backbone, self.loss = backbone, ContrastiveLoss() if loss is None else loss
        self.trained, self.epochs, self.batch = trained, epochs, batch
        self.rate, self.head_rate, self.augmentation = rate, head_rate, augmentation

    def describe(self, faces: Tensor) -> Tensor:
        return resized(faces, self.backbone.size).flatten(2)

    def describe_files(self, files: FaceFiles) -> Tensor:
        return files.at_size(self.backbone.size).flatten(2)

    def scorer(self) -> EmbeddingScorer:
        return EmbeddingScorer(deepcopy(self.backbone))

    def augment(self) -> Callable[[Tensor], Tensor]:
        """A random transform of faces `(B, 3, size, size)` in [0, 1]. Override this for your own."""
        from kinverify.training.tuning import usual_augmentation

        return usual_augmentation(self.backbone.size, self.augmentation)

    def fit(self, descriptors: Tensor, groups: Groups, stages: "Stages") -> nn.Module:
        from kinverify.training.tuning import KinPairs, Tuning, tune

        kin, scorer = groups[groups.labels == 1], self.scorer().to(descriptors.device).eval()
        members = as_tensors(kin, descriptors)[0]
        pairs = KinPairs(descriptors, members, members.new_tensor(kin.families[:, 0]), self.augment(), self.batch)
        _free_last_weights(scorer.backbone.prepare(), self.trained)
        key = self._key(scorer, descriptors, members, pairs.families)
        _start_head(scorer, descriptors, members)
        tune(
            Tuning(scorer, deepcopy(self.loss), pairs, (self.rate, self.head_rate), self.epochs), stages, "tuning", key
        )
        faces = members.unique()
        with torch.no_grad():
            scorer.centre = scorer.features(descriptors, faces[:: math.ceil(len(faces) / MOST_CENTRED_FACES)]).mean(0)
        return scorer

    @torch.no_grad()
    def _key(self, scorer: EmbeddingScorer, *data: Tensor) -> str:
        """A hash of all that decides the training. The loss's value on fixed vectors stands for its code."""
        device, length = data[0].device, sum(dim for _, dim in scorer.backbone.shapes)
        vectors = normalize(torch.arange(8 * length, device=device).square().sin().view(2, 4, -1), dim=-1)
        loss = float(deepcopy(self.loss)(*vectors, torch.arange(4, device=device)))
        settings = {name: value for name, value in vars(self).items() if isinstance(value, int | float | str)}
        described = repr((type(self).__name__, settings, loss, self.augment(), torch.initial_seed()))
        digest = blake2b(described.encode(), digest_size=8, key=scorer.backbone.identity())
        for tensor in data:
            digest.update(tensor.cpu().contiguous().numpy().data)
        return digest.hexdigest()


def _free_last_weights(backbone: Backbone, share: float) -> None:
    parameters = list(backbone.parameters())
    require(parameters, "the backbone has no weights to train; use it in a fusion")
    left = share * sum(parameter.numel() for parameter in parameters)
    for parameter in reversed(parameters):
        parameter.requires_grad_(left > 0)
        left -= parameter.numel()


@torch.no_grad()
def _start_head(scorer: EmbeddingScorer, pixels: Tensor, members: Tensor) -> None:
    drawn = members[torch.randperm(len(members), device="cpu")[:MOST_WHITENED_PAIRS]]
    faces, places = drawn.unique(return_inverse=True)
    features = scorer.features(pixels, faces)
    scorer.projection.data = shrunk_whitening(torch.sub(*features[places.T]), SHRINKAGE).contiguous()
