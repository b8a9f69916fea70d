"""Shared helpers of the fused CPU loops. Numba compiles and caches them without a C++ compiler."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numba
import numpy as np
import torch

MIN_ELEMENTS_PER_THREAD = 2**22  # With fewer elements, thread start-up overhead exceeds the speedup.
ONE = np.float32(1)

Array = np.ndarray
compile_kernel = numba.njit(
    nogil=True, cache=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"}
)


def run_in_threads[T](kernel: Callable[[slice], T], row_count: int, element_count: int) -> list[T]:
    """Call `kernel` on one slice of `row_count` rows per thread. `element_count` limits the thread count."""
    thread_count = min(torch.get_num_threads(), element_count // MIN_ELEMENTS_PER_THREAD)
    if thread_count < 2:
        return [kernel(slice(0, row_count))]
    boundaries = (row_count * i // thread_count for i in range(thread_count + 1))
    with ThreadPoolExecutor(thread_count) as pool:
        return list(pool.map(kernel, (slice(*pair) for pair in pairwise(boundaries))))
