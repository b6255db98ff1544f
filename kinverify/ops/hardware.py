"""Fitting the work to the hardware."""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d
from torch.nn.grad import conv2d_weight

# A CPU is fastest while a chunk stays in its cache, a GPU when it launches few kernels.
CPU_CHUNK_BYTES = 16 << 20
GPU_CHUNK_BYTES = 1 << 30
GPU_HEADROOM = 4  # chunks that must fit the free memory, since callers only estimate what an item needs
CONVOLUTION_BATCH = 16  # on one thread, torch hands a 1 x 1 convolution to oneDNN from this batch size on
CONVOLUTION_ROWS = 512  # fewer do not repay its set-up


def _chunk_bytes(device: torch.device) -> int:
    """A fixed size, so that a run repeats exactly, unless a GPU is nearly full."""
    if device.type != "cuda":
        return CPU_CHUNK_BYTES
    idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    if idle >= GPU_HEADROOM * GPU_CHUNK_BYTES:  # which spares a call to the driver
        return GPU_CHUNK_BYTES
    room = (torch.cuda.mem_get_info(device)[0] + idle) // GPU_HEADROOM
    return min(GPU_CHUNK_BYTES, max(CPU_CHUNK_BYTES, 1 << room.bit_length() >> 1))


def chunk_slices(items: int, bytes_per_item: int, device: torch.device) -> list[slice]:
    """Even chunks of `items`, given the working memory that each item needs."""
    longest = max(1, _chunk_bytes(device) // bytes_per_item)
    count = -(-items // longest)
    return [slice(items * index // count, items * (index + 1) // count) for index in range(count)]


def large_empty(shape: tuple[int, ...], like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """`like.new_empty(shape)`. NumPy asks Linux for huge pages, which saves a page fault for every 4 KB written."""
    dtype = dtype or like.dtype
    if like.is_cpu and all(shape):
        return torch.from_numpy(np.empty(math.prod(shape) * dtype.itemsize, np.uint8)).view(dtype).view(shape)
    return like.new_empty(shape, dtype=dtype)


def native_bfloat16() -> bool:
    return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


def rough_copy(values: Tensor) -> Tensor:
    """`values` in bfloat16 on a CPU that multiplies it natively, about four times as fast; otherwise unchanged."""
    return values.bfloat16() if values.is_cpu and values.dtype == torch.float32 and native_bfloat16() else values


def row_products(rows: Tensor, others: Tensor) -> Tensor:
    """`rows (N, D) @ others (K, D)'`, for many rows."""
    if not _suits_convolution(rows):
        return rows @ others.T
    return conv2d(_as_images(rows), others[:, :, None, None]).permute(0, 2, 3, 1).flatten(0, 2)[: len(rows)]


def column_products(columns: Tensor, others: Tensor) -> Tensor:
    """`columns (..., N, K)' @ others (..., N, D)`, for many rows."""
    if not _suits_convolution(columns):
        return (others.mT @ columns).mT  # callers give `others` the odd width, which MKL takes better on the left
    if columns.ndim > 2:
        return torch.stack([column_products(*each) for each in zip(columns, others, strict=True)])
    shape = columns.shape[1], others.shape[1], 1, 1
    return conv2d_weight(_as_images(others), shape, _as_images(columns)).flatten(1)


@cache
def _mkl_is_held_back() -> bool:
    """MKL leaves an AMD processor's AVX-512 unused. Only AMD's have SSE4a."""
    return all(torch.cpu.get_capabilities().get(name) for name in ("sse4a", "avx512_f"))


def _suits_convolution(rows: Tensor) -> bool:
    """There a 1 x 1 convolution, which goes to oneDNN, is twice as fast. With AVX2 it is up to three times as slow."""
    return rows.is_cpu and rows.dtype == torch.float32 and rows.shape[-2] >= CONVOLUTION_ROWS and _mkl_is_held_back()


def _as_images(rows: Tensor) -> Tensor:
    missing = -len(rows) % CONVOLUTION_BATCH
    padded = torch.cat([rows, rows.new_zeros(missing, rows.shape[1])]) if missing else rows
    return padded.reshape(CONVOLUTION_BATCH, -1, 1, rows.shape[1]).permute(0, 3, 1, 2)
