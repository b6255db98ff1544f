"""One chunk a core.

Chunks are many small operations. torch splits each of those over the cores, which then mostly wait for each other
and for each other's caches.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Barrier

import torch


@cache
def _single_threaded_workers(count: int, process: int) -> ThreadPoolExecutor:
    """`process` is in the cache's key because threads do not survive a fork."""
    pool, all_started = ThreadPoolExecutor(count), Barrier(count)

    def start(_: int) -> None:
        torch.get_num_threads()  # a thread takes the process's setting on first use, so that must come first
        torch.set_num_threads(1)
        all_started.wait()

    list(pool.map(start, range(count)))
    torch.set_num_threads(count)
    return pool


def map_chunks[Item, Outcome](
    work: Callable[[Item], Outcome], chunks: Sequence[Item], device: torch.device
) -> list[Outcome]:
    """`work` on each chunk: side by side on a CPU, unless autograd is recording."""
    threads = torch.get_num_threads()
    if device.type != "cpu" or min(threads, len(chunks)) < 2 or torch.is_grad_enabled():
        return [work(chunk) for chunk in chunks]
    mode = torch.inference_mode if torch.is_inference_mode_enabled() else torch.no_grad
    return list(_single_threaded_workers(threads, os.getpid()).map(mode()(work), chunks))
