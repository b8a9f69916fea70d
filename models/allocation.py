"""Limits on the memory and time that the recipe in an untrusted weights file can consume."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from pixelshot.models.catalog import CATALOG

MIB = 2**20
# Initialising a weight allocates up to 3 float32 tensors, and the file may store it as float16.
FILE_SIZE_FACTOR = 8
# Allowance for tensors that are not in the file. A custom model may have large non-persistent buffers.
CATALOG_EXTRA_BYTES, CUSTOM_EXTRA_BYTES = 256 * MIB, 1024 * MIB
MIN_TENSOR_BYTES = 2**14  # Minimum accounted size per tensor; bounds the tensor count and the build time.
MAX_ELEMENT_BYTES = 8
MAX_DEPTH = 4096


class AllocationLimitError(Exception):
    pass


def limit_allocations(recipe: dict[str, Any], file_size: int) -> "AllocationLimit":
    """Validate `recipe`, and return the context in which to build it. `file_size` is in bytes."""
    if recipe.get("budget") is not None:  # `save` stores the resolved `planes`.
        raise AllocationLimitError(f"its recipe has a budget of {recipe['budget']}, instead of planes")
    for key, value in recipe.items():
        # Constructors build Python lists of these lengths before they allocate any tensor.
        if key.endswith(("layers", "scales")) and isinstance(value, int) and value > MAX_DEPTH:
            raise AllocationLimitError(f"{key} must be at most {MAX_DEPTH:,}, not {value:,}")
    extra_bytes = CATALOG_EXTRA_BYTES if recipe["name"] in CATALOG else CUSTOM_EXTRA_BYTES
    return AllocationLimit(FILE_SIZE_FACTOR * file_size + extra_bytes)


class AllocationLimit(TorchFunctionMode):
    """Raise before a torch call takes the cumulative size of new tensors above `max_bytes`.

    Only a call that could exceed the limit runs on the meta device first. The entire constructor does not,
    because meta kernels take about a second to import, and a custom constructor may read or cache its
    tensors.
    """

    def __init__(self, max_bytes: int) -> None:
        super().__init__()
        self.max_bytes, self.allocated_bytes = max_bytes, 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        inputs = tree_leaves((args, kwargs))
        if self.allocated_bytes + _estimate_max_bytes(inputs) > self.max_bytes:
            self._check_limit(_measure_on_meta(func, args, kwargs))
        result = func(*args, **kwargs)
        new_bytes = _count_new_bytes(result, inputs)
        self._check_limit(new_bytes)
        self.allocated_bytes += new_bytes
        return result

    def _check_limit(self, new_bytes: int) -> None:
        if self.allocated_bytes + new_bytes > self.max_bytes:
            raise AllocationLimitError(
                f"building the architecture in its header allocates more than {self.max_bytes // MIB:,} MiB, "
                "the limit for a file of its size"
            )


def _estimate_max_bytes(inputs: list[Any]) -> float:
    """Return an upper bound for factories, broadcasts and repeats: the product of all sizes in `inputs`."""
    sizes = (value.numel() if isinstance(value, Tensor | torch.Size) else value for value in inputs)
    factors = (size for size in sizes if isinstance(size, int | float) and size > 1)
    return math.prod(factors, start=float(MAX_ELEMENT_BYTES))


def _measure_on_meta(func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> int:
    """Return the bytes that `func` would allocate, or 0 if the size depends on tensor values."""
    try:
        args, kwargs = tree_map_only(Tensor, lambda tensor: tensor.to("meta"), (args, kwargs))
        if "device" in kwargs:
            kwargs["device"] = "meta"
        with torch.device("meta"):
            return _count_new_bytes(func(*args, **kwargs), tree_leaves((args, kwargs)))
    except Exception:  # The real call reports any error that is not specific to the meta device.
        return 0


def _count_new_bytes(result: Any, inputs: list[Any]) -> int:
    """Count the bytes of `result`, excluding views and in-place results that share storage with `inputs`."""
    storages = set(_get_storages(tree_leaves(result))) - set(_get_storages(inputs))
    return sum(max(storage.nbytes(), MIN_TENSOR_BYTES) for storage in storages)


def _get_storages(values: list[Any]) -> Iterator[torch.UntypedStorage]:
    for value in values:
        if isinstance(value, Tensor) and value.layout == torch.strided:
            yield value.untyped_storage()
