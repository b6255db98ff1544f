"""Gray faces to Fisher vectors, and two Fisher vectors to a score."""

import torch
from torch import Tensor, nn

from kinverify.features import FlowSimilarity, PatchSIFT
from kinverify.features.patches import FACE_SIZE
from kinverify.models.factors import ProductScorer, with_deductions
from kinverify.ops import (
    Mixture,
    chunk_slices,
    enhancement_weights,
    fisher_vectors,
    large_empty,
    map_chunks,
    row_products,
    unit_power,
)

SCORED_AT_ONCE = 512  # pairs


def as_gray(descriptors: Tensor) -> Tensor:
    """These methods describe a face by its gray pixels, since its dense SIFT is twenty times as large."""
    return descriptors.reshape(-1, 1, FACE_SIZE, FACE_SIZE)


class FisherEncoder(nn.Module):
    """The Fisher vectors of both faces of each pair, from RootSIFT on a fine grid with its position appended.

    Args:
        cells: A cell width in pixels for each scale of SIFT.
        stride: Pixels between descriptors.
        mirror: The share of the weight that goes to the mirrored face's descriptors.
        enhancement: The weight added where the two faces resemble each other. With 0 there is no flow.
        similarity: Finds those places.
    """

    positions: Tensor  # (T, 2), from -1/2 to 1/2
    pixels: Tensor  # (T,), the index of the pixel at each descriptor's centre
    sift_mean: Tensor  # (128,)
    sift_axes: Tensor  # (dimensions, 128)
    weights: Tensor
    means: Tensor
    variances: Tensor

    def __init__(
        self, cells: tuple[int, ...], stride: int, mirror: float, enhancement: float, similarity: FlowSimilarity
    ) -> None:
        super().__init__()
        self.mirror, self.enhancement, self.similarity = mirror, enhancement, similarity
        with torch.device("cpu"):
            scales = [PatchSIFT(cell, stride, overlap=True, clip=1) for cell in cells]
            centres = torch.tensor([box[:2] for scale in scales for box in scale.boxes])
            for name in ("sift_mean", "sift_axes", *Mixture._fields):
                self.register_buffer(name, torch.empty(0))
        self.scales, self.sifts = nn.ModuleList(scales), tuple(scales)
        self.register_buffer("positions", centres / FACE_SIZE - 0.5, persistent=False)
        self.register_buffer("pixels", (centres[:, 1] * FACE_SIZE + centres[:, 0]).long(), persistent=False)

    def views(self, images: Tensor) -> Tensor:
        """`(B * views, 1, H, W)`: each of `images (B, 1, H, W)`, then its mirror image if that has a share."""
        return torch.stack([images, images.flip(-1)], dim=1).flatten(0, 1) if self.mirror else images

    def sift(self, gray: Tensor) -> Tensor:
        """`(B, T, 128)`."""
        return torch.cat([scale(gray) for scale in self.scales], dim=1)

    def reduce(self, sift: Tensor, positions: Tensor) -> Tensor:
        """SIFT `(..., 128)` on its principal axes, followed by its position `(..., 2)`."""
        reduced = row_products(sift.flatten(0, -2), self.sift_axes).sub_(self.sift_axes @ self.sift_mean)
        return torch.cat([reduced.unflatten(0, sift.shape[:-1]), positions.expand(*sift.shape[:-1], 2)], dim=-1)

    def local(self, gray: Tensor) -> Tensor:
        """`reduce` of the SIFT of `views`: `(B, views * T, dimensions + 2)`. A mirror only reorders a face's SIFT."""
        orders = [each for scale in self.sifts if (each := scale.mirror_orders())]
        if not self.mirror or len(orders) < len(self.sifts):
            return self.reduce(self.sift(self.views(gray)), self.positions).unflatten(0, (len(gray), -1)).flatten(1, 2)
        axes, start = torch.cat([self.sift_axes, self.sift_axes[:, orders[0][1]]]), 0
        centre = (self.sift_axes @ self.sift_mean).repeat(2)
        local = gray.new_empty(len(gray), 2, len(self.positions), len(self.sift_axes) + 2)
        local[..., -2:] = self.positions
        for scale, (patches, _) in zip(self.sifts, orders, strict=True):
            both = row_products(scale(gray).flatten(0, 1), axes).sub_(centre).view(len(gray), len(patches), 2, -1)
            own = local[:, :, start : (start := start + len(patches)), :-2]
            own[:, 0], own[:, 1] = both[:, :, 0], both[:, :, 1].index_select(1, patches)
        return local.flatten(1, 2)

    def encode(self, gray: Tensor, pixel_weights: Tensor) -> Tensor:
        """The Fisher vectors `(B, D)` of faces `(B, 1, 64, 64)`, under weights of the same shape."""
        mixture = Mixture(self.weights, self.means, self.variances)
        shares = gray.new_tensor([1 - self.mirror, self.mirror] if self.mirror else [1])[:, None]
        vectors = large_empty((len(gray), 2 * self.means.numel()), gray)

        def fill(part: slice) -> None:
            by_view = self.views(pixel_weights[part]).flatten(1)[:, self.pixels].unflatten(0, (-1, len(shares)))
            weights = (by_view * shares).flatten(1)
            vectors[part] = fisher_vectors(self.local(gray[part]), mixture, weights)

        map_chunks(fill, chunk_slices(len(gray), 1024 * len(shares) * len(self.pixels), gray.device), gray.device)
        return vectors

    def pixel_weights(self, gray: Tensor, pairs: Tensor) -> Tensor:
        """`(2, N, 64, 64)`: the enhancement of each pair's parent, and of its child."""
        return enhancement_weights(self.similarity(gray, pairs), self.enhancement)

    @torch.no_grad()
    def forward(self, gray: Tensor, pairs: Tensor) -> Tensor:
        """`(2, N, D)` for `pairs (N, 2)` of indices into `gray (F, 1, 64, 64)`: the parents', then the children's."""
        if self.enhancement:
            weights = self.pixel_weights(gray, pairs).flatten(0, 1)[:, None]
            return self.encode(gray[pairs.T.flatten()], weights).unflatten(0, (2, -1))
        faces, places = pairs.T.unique(return_inverse=True)
        return self.encode(gray[faces], torch.ones_like(gray[faces]))[places]


class KnownVectors:
    """Gives what `encoder` does, but looks up the `vectors (2, N, D)` that it gave for `pairs` of `gray`."""

    def __init__(self, encoder: FisherEncoder, gray: Tensor, pairs: Tensor, vectors: Tensor) -> None:
        self.encoder, self.gray, self.vectors = encoder, gray, vectors.flatten(0, 1)
        self.keys, self.places = self._keys(pairs).flatten().sort()

    def _keys(self, pairs: Tensor) -> Tensor:
        """A face's vector depends on its partner only through the enhancement."""
        return pairs.T * len(self.gray) + pairs.T.flip(0) * bool(self.encoder.enhancement)

    def __call__(self, gray: Tensor, pairs: Tensor) -> Tensor:
        if (gray.data_ptr(), gray.shape) != (self.gray.data_ptr(), self.gray.shape):
            return self.encoder(gray, pairs)
        keys = self._keys(pairs).contiguous()
        nearest = torch.searchsorted(self.keys, keys).clamp(max=len(self.keys) - 1)
        vectors, new = self.vectors[self.places[nearest]], (self.keys[nearest] != keys).any(0).nonzero()[:, 0]
        if len(new):
            vectors[:, new] = self.encoder(gray, pairs[new])
        return vectors


class FisherScorer(ProductScorer):
    """Centres, transforms and whitens both Fisher vectors, and takes their fractional power cosine (equation 6).

    Args:
        encoder: Gives the vectors.
        power: The fractional power.
        known: For a scorer that is used only while its model is fitted.
    """

    centres: Tensor  # (2, D), the parents' and the children's
    component_whitening: Tensor  # (components, width, width), or empty
    axes: Tensor  # (K, D), orthonormal
    axis_scales: Tensor  # (K,): 0 for an axis that the transform removes, else its whitening. All else keeps 1.
    common_axes: Tensor  # (axes, D), or empty
    mean_weights: Tensor  # (8, 8), the enhancement of the training kin for the report, or empty

    def __init__(self, encoder: FisherEncoder, power: float, known: KnownVectors | None = None) -> None:
        super().__init__()
        self.encoder, self.power, self.known = encoder, power, known
        for name in ("centres", "component_whitening", "axes", "axis_scales", "common_axes", "mean_weights"):
            self.register_buffer(name, torch.empty(0, device="cpu"))

    def by_component(self, vectors: Tensor) -> Tensor:
        """`(components, N, width)`: each component's gradients for its mean and its variances, from `(N, D)`."""
        return vectors.unflatten(1, (2, *self.encoder.means.shape)).permute(2, 0, 1, 3).flatten(2)

    def standardise(self, vectors: Tensor) -> Tensor:
        centred = vectors - self.centres[:, None]
        if not len(self.component_whitening):
            return centred
        whitened = self.by_component(centred.flatten(0, 1)) @ self.component_whitening
        return whitened.transpose(0, 1).reshape(vectors.shape)

    def embed(self, standardised: Tensor) -> Tensor:
        """Unit vectors, whose product is the similarity."""
        if len(self.axes):
            standardised = standardised + (standardised @ self.axes.T * (self.axis_scales - 1)) @ self.axes
        return unit_power(standardised, self.power)

    def compare(self, vectors: Tensor) -> Tensor:
        faces = self.embed(self.standardise(vectors))
        return (faces[0] * faces[1]).sum(-1) - self._hubness(faces).sum(0)

    def _hubness(self, faces: Tensor) -> Tensor:
        if not len(self.common_axes):
            return faces.new_zeros(faces.shape[:-1])
        return torch.linalg.vector_norm(faces @ self.common_axes.T, dim=-1)

    @property
    def approximate(self) -> bool:
        """The enhancement depends on both faces, so `factors` leaves it out."""
        return bool(self.encoder.enhancement)

    def factors(self, descriptors: Tensor, child: bool) -> list[Tensor]:
        gray = as_gray(descriptors)
        vectors = self.encoder.encode(gray, torch.ones_like(gray))
        faces = self.embed(self.standardise(vectors.expand(2, -1, -1))[int(child)])[None]
        return [with_deductions(faces, self._hubness(faces), child)]

    @torch.no_grad()
    def forward(self, descriptors: Tensor, members: Tensor) -> Tensor:
        scores = []
        for pairs in members.split(SCORED_AT_ONCE):
            vectors = (self.known or self.encoder)(as_gray(descriptors), pairs)
            parts = chunk_slices(len(pairs), 32 * vectors.shape[-1], vectors.device)
            scores += map_chunks(self.compare, [vectors[:, part] for part in parts], vectors.device)
        return torch.cat(scores)
