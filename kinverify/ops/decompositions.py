"""torch's decompositions, any of which can fail to converge, most often in float32 on a GPU."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.linalg import LinAlgError  # type: ignore[attr-defined]

from kinverify.errors import InputError


def _with_second_try(decompose: Callable[[Tensor], Any], matrices: Tensor) -> list[Tensor]:
    """The second is in float64 on the CPU."""
    with suppress(LinAlgError):
        parts = list(decompose(matrices))
        # In float32, LAPACK can also answer a matrix of low rank with NaN and no error.
        if matrices.dtype == torch.float64 or torch.stack([part.sum() for part in parts]).isfinite().all():
            return parts
    try:
        return [part.to(matrices) for part in decompose(matrices.cpu().double())]
    except LinAlgError as error:
        raise InputError(
            "a matrix could not be decomposed, even in double precision; look for extreme values in the descriptors "
            "or the settings, and raise any shrinkage"
        ) from error


def eigh(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Eigenvalues in ascending order, and the eigenvectors as columns."""
    values, vectors = _with_second_try(torch.linalg.eigh, matrices)
    return values, vectors


def eigenvalues(matrices: Tensor) -> Tensor:
    return _with_second_try(lambda each: [torch.linalg.eigvalsh(each)], matrices)[0]


def cholesky(matrices: Tensor) -> Tensor:
    return _with_second_try(lambda each: [torch.linalg.cholesky(each)], matrices)[0]


def thin_svd(matrices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    left, values, right = _with_second_try(lambda each: torch.linalg.svd(each, full_matrices=False), matrices)
    return left, values, right
