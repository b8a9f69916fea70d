"""Helpers for mixed precision."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor


def promote_to_float32(x: Tensor) -> Tensor:
    """Promote `x` to at least float32; probabilities are never computed in bfloat16."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def disable_autocast(like: Tensor) -> AbstractContextManager[object]:
    return torch.autocast(like.device.type, enabled=False) if _is_autocasting(like) else nullcontext()


def get_compute_dtype(x: Tensor) -> torch.dtype:
    """Return autocast's dtype for `x`. Autocast does not cover a custom function's backward pass."""
    return torch.get_autocast_dtype(x.device.type) if _is_autocasting(x) else x.dtype


def _is_autocasting(x: Tensor) -> bool:
    return torch.amp.is_autocast_available(x.device.type) and torch.is_autocast_enabled(x.device.type)
