"""The linear and deep metrics that the two papers compare with. Each learns on whole faces, after PCA."""

from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from kinverify.data import Groups
from kinverify.errors import require
from kinverify.methods.described import DescriptorMethod
from kinverify.methods.projection import Pairs, project
from kinverify.models.metric import LinearMap, MetricScorer, TanhLayers
from kinverify.ops import metric_learning

if TYPE_CHECKING:
    from kinverify.training import Stages

DDML_PASSES = 300


class MetricLearner(DescriptorMethod):
    pairwise = True
    cosine = False
    free_scale = False  # if so, distances are rescaled, or a threshold from the inner folds would not carry over

    def __init__(self, descriptor: nn.Module | None, components: int) -> None:
        super().__init__(descriptor)
        require(components > 0, "components must be above 0")
        self.components = components

    def scorer(self) -> MetricScorer:
        return MetricScorer(LinearMap(), self.cosine)

    def fit(self, descriptors: Tensor, groups: Groups, stages: "Stages") -> nn.Module:
        scorer = self.scorer()
        pairs = project(scorer, descriptors, groups, self.components)
        scorer.embedding = self.learn(pairs, stages)
        if self.free_scale:
            scorer.embedding.weight.data /= scorer.embedding(pairs.points).detach().std(0).norm().clamp(min=1e-12)
        return scorer

    @abstractmethod
    def learn(self, pairs: Pairs, stages: "Stages") -> nn.Module:
        """The embedding of the points."""


def _from_identity(pairs: Pairs, loss: Callable[[Tensor], Tensor], iterations: int, stages: "Stages") -> LinearMap:
    from kinverify.training import GradientSolver

    metric = LinearMap().assign(torch.eye(pairs.points.shape[1], device=pairs.points.device))
    stages.solve(GradientSolver.quasi_newton(metric, lambda: loss(metric.weight), iterations), "metric")
    return metric


class SILD(MetricLearner):
    """Side-information linear discriminant analysis (Kan et al., 2011), scored by the cosine.

    Args:
        descriptor: Gray faces (B, 1, 64, 64) to (B, patches, dim). Null is PatchSIFT with overlapping cells.
        components: How many principal components are kept.
        dimensions: How many discriminant axes are kept.
        energy: The share of the kin's scatter whose axes are whitened.
    """

    cosine = True

    def __init__(
        self, descriptor: nn.Module | None = None, components: int = 100, dimensions: int = 100, energy: float = 0.8
    ) -> None:
        super().__init__(descriptor, components)
        require(dimensions > 0 and 0 < energy <= 1, "dimensions must be above 0, and energy above 0 and at most 1")
        self.dimensions, self.energy = dimensions, energy

    def learn(self, pairs: Pairs, stages: "Stages") -> nn.Module:
        kin, others = (torch.sub(*pairs.sides)[pairs.labels == label] for label in (1, 0))
        return LinearMap().assign(metric_learning.side_information_axes(kin, others, self.dimensions, self.energy))


class ITML(MetricLearner):
    """Information-theoretic metric learning (Davis et al., 2007).

    Args:
        descriptor: Gray faces (B, 1, 64, 64) to (B, patches, dim). Null is PatchSIFT with overlapping cells.
        components: How many principal components are kept.
        gamma: The weight of the slack.
        iterations: Of L-BFGS.
    """

    def __init__(
        self, descriptor: nn.Module | None = None, components: int = 100, gamma: float = 1.0, iterations: int = 20
    ) -> None:
        super().__init__(descriptor, components)
        require(gamma > 0 and iterations > 0, "gamma and iterations must be above 0")
        self.gamma, self.iterations = gamma, iterations

    def learn(self, pairs: Pairs, stages: "Stages") -> nn.Module:
        differences = torch.sub(*pairs.sides)
        near, far = differences.square().sum(1).quantile(differences.new_tensor([0.05, 0.95])).clamp(min=1e-6)
        bounds = torch.where(pairs.labels == 1, near, far)

        def loss(metric: Tensor) -> Tensor:
            return metric_learning.itml_loss(metric, differences, pairs.labels, bounds, self.gamma)

        return _from_identity(pairs, loss, self.iterations, stages)


class LMNN(MetricLearner):
    """Large-margin nearest neighbours (Weinberger and Saul, 2009). A face's targets are its listed kin.

    Args:
        descriptor: Gray faces (B, 1, 64, 64) to (B, patches, dim). Null is PatchSIFT with overlapping cells.
        components: How many principal components are kept.
        push: The weight of the impostors' hinge loss, mu. The pull on targets has the rest.
        iterations: Of L-BFGS.
    """

    further_negatives = free_scale = True

    def __init__(
        self, descriptor: nn.Module | None = None, components: int = 100, push: float = 0.5, iterations: int = 10
    ) -> None:
        super().__init__(descriptor, components)
        require(0 < push <= 1 and iterations > 0, "push must be above 0 and at most 1, and iterations above 0")
        self.push, self.iterations = push, iterations

    def learn(self, pairs: Pairs, stages: "Stages") -> nn.Module:
        parts = pairs.in_parts()
        roles = [
            (metric_learning.classmates(part.classes), torch.cat([part.kin, part.kin.flip(1)]).T) for part in parts
        ]
        push = self.push * len(parts) / (1 + self.push * (len(parts) - 1))  # a part holds its share of the impostors

        def loss(metric: Tensor) -> Tensor:
            each = zip(parts, roles, strict=True)
            losses = [
                metric_learning.lmnn_loss(part.points @ metric.T, mates, kin[0], kin[1], push)
                for part, (mates, kin) in each
            ]
            return torch.stack(losses).sum()

        return _from_identity(pairs, loss, self.iterations, stages)


class NCA(MetricLearner):
    """Neighbourhood components analysis (Goldberger et al., 2004), with families as classes.

    Args:
        descriptor: Gray faces (B, 1, 64, 64) to (B, patches, dim). Null is PatchSIFT with overlapping cells.
        components: How many principal components are kept.
        iterations: Of L-BFGS.
    """

    further_negatives = free_scale = True

    def __init__(self, descriptor: nn.Module | None = None, components: int = 30, iterations: int = 10) -> None:
        super().__init__(descriptor, components)
        require(iterations > 0, "iterations must be above 0")
        self.iterations = iterations

    def learn(self, pairs: Pairs, stages: "Stages") -> nn.Module:
        parts = [(part.points, metric_learning.classmates(part.classes)) for part in pairs.in_parts()]

        def loss(metric: Tensor) -> Tensor:
            return torch.stack(
                [metric_learning.nca_loss(points @ metric.T, mates, 1 / len(parts)) for points, mates in parts]
            ).sum()

        return _from_identity(pairs, loss, self.iterations, stages)


class CSML(MetricLearner):
    """Cosine similarity metric learning (Nguyen and Bai, 2011).

    Args:
        descriptor: Gray faces (B, 1, 64, 64) to (B, patches, dim). Null is PatchSIFT with overlapping cells.
        components: How many principal components are kept.
        beta: The weight of the squared distance from the identity, for each kin pair.
        iterations: Of L-BFGS.
    """

    cosine = True

    def __init__(
        self,
        descriptor: nn.Module | None = None,
        components: int = 100,
        beta: float = 0.06,
        iterations: int = 20,
    ) -> None:
        super().__init__(descriptor, components)
        require(beta >= 0 and iterations > 0, "beta cannot be negative, and iterations must be above 0")
        self.beta, self.iterations = beta, iterations

    def learn(self, pairs: Pairs, stages: "Stages") -> nn.Module:
        (parents, children), beta = pairs.sides, self.beta * len(pairs.kin)

        def loss(metric: Tensor) -> Tensor:
            return metric_learning.csml_loss(metric, parents, children, pairs.labels, beta)

        return _from_identity(pairs, loss, self.iterations, stages)


class DDML(MetricLearner):
    """Discriminative deep metric learning (Hu, Lu and Tan, 2014): a Siamese network, by stochastic gradient descent.

    Args:
        descriptor: Gray faces (B, 1, 64, 64) to (B, patches, dim). Null is PatchSIFT with overlapping cells.
        components: How many principal components are kept, as the first layer.
        widths: Those of the further layers.
        tau: The squared distance that parts kin from the others.
        rate: The learning rate, mu.
        decay: The weight of the parameters' squared norm, lambda.
        sharpness: Of the smooth hinge, beta.
        updates: The number of batches, of 256 pairs. Fewer pairs than that get 300 passes.
    """

    def __init__(
        self,
        descriptor: nn.Module | None = None,
        components: int = 100,
        widths: tuple[int, ...] = (100, 100),
        tau: float = 3.0,
        rate: float = 1e-3,
        decay: float = 1e-2,
        sharpness: float = 1.0,
        updates: int = 300,
    ) -> None:
        super().__init__(descriptor, components)
        require(min(widths, default=0) > 0, "widths must list numbers above 0")
        require(min(tau, rate, sharpness, updates) > 0, "tau, rate, sharpness and updates must be above 0")
        require(decay >= 0, "decay cannot be negative")
        self.widths, self.tau, self.rate, self.decay = tuple(widths), tau, rate, decay
        self.sharpness, self.updates = sharpness, updates

    def scorer(self) -> MetricScorer:
        return MetricScorer(TanhLayers([self.components, *self.widths]), cosine=False)

    def learn(self, pairs: Pairs, stages: "Stages") -> nn.Module:
        from kinverify.training import GradientSolver, random_batches

        network, sides = self.scorer().embedding.to(pairs.points.device), pairs.sides
        batches = random_batches(len(pairs.labels), self.updates, DDML_PASSES, sides.device)

        def loss(rows: Tensor) -> Tensor:
            parents, children = network(sides.index_select(1, rows).flatten(0, 1)).chunk(2)
            return metric_learning.ddml_loss(parents, children, pairs.labels[rows], self.tau, self.sharpness)

        descent = torch.optim.SGD(network.parameters(), self.rate, weight_decay=self.decay)
        stages.solve(GradientSolver.stochastic(network, loss, descent, batches), "metric")
        return network
