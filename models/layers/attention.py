"""Additive attention (Reed et al. 2018, equations 5 to 7), with no queries x patches x channels tensor."""

import warnings
from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

MIN_BLOCK_ELEMENTS = 2**22


def get_block_elements(like: Tensor) -> int:
    """Return the element count of an intermediate tensor: cache-sized on a CPU, larger on a GPU."""
    return 2**20 if like.is_cpu else 2**27


class AdditiveAttention(nn.Module):
    use_fast_path = False

    def __init__(self, planes: int) -> None:
        super().__init__()
        # Large initial scale: nearly uniform attention weights train slowly.
        self.v = nn.Parameter(torch.randn(planes) * 5 * planes**-0.5)

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Attend from `queries` [B,h,w,P] to `keys` and `values` [B,N,P] ([1,N,P] if shared): [B,h,w,P]."""
        flat = queries.reshape(len(keys), -1, queries.shape[-1])
        block_size = max(1, get_block_elements(keys) // keys.shape[1])  # Number of queries scored at a time.
        blocks = zip(
            *(x.split(max(1, block_size // flat.shape[1])) for x in (flat, keys, values)), strict=True
        )
        outputs = [
            (compute_attention_weights(q, k, self.v, self.use_fast_path) @ value).flatten(0, 1)
            for episodes, k, value in blocks
            for q in episodes.split(block_size, dim=1)
        ]
        return torch.cat(outputs).view_as(queries)


def compute_attention_weights(queries: Tensor, keys: Tensor, v: Tensor, use_triton: bool = False) -> Tensor:
    """Compute the softmax over keys of v . tanh(query + key): [B,T,P], [B,N,P], [P] -> [B,T,N]."""
    queries, keys = queries.to(v.dtype), keys.to(v.dtype)
    use_triton = use_triton and queries.is_cuda and v.dtype == torch.float32
    if use_triton and (scores := _load_triton_scores(queries.device)):
        return scores(queries, keys, v).softmax(-1)
    if queries.is_cpu:
        # Only a CPU needs Numba, which is slow to import.
        from pixelshot.models.ops import attention_kernel

        if attention_kernel.supports_queries(queries):
            return attention_kernel.Scores.apply(queries, keys, v).softmax(-1)
    return _compute_scores_in_blocks(queries, keys, v).softmax(-1)


def _compute_scores_in_blocks(queries: Tensor, keys: Tensor, v: Tensor) -> Tensor:
    """Compute scores for any device and range, in blocks of queries that the backward pass recomputes."""
    # A block's query-key sums are no larger than the score tensor, or than MIN_BLOCK_ELEMENTS.
    max_queries = max(queries.shape[1] // len(v), MIN_BLOCK_ELEMENTS // keys.numel())
    blocks = queries.split(max(1, min(get_block_elements(keys) // keys.numel(), max_queries)), dim=1)
    checkpointed_scores = partial(checkpoint, _compute_scores, use_reentrant=False, preserve_rng_state=False)
    return torch.cat([checkpointed_scores(block, keys, v) for block in blocks], dim=1)


def _compute_scores(queries: Tensor, keys: Tensor, v: Tensor) -> Tensor:
    return ((queries[:, :, None] + keys[:, None]).tanh() * v).sum(-1)


@cache
def _load_triton_scores(device: torch.device) -> Callable[..., Tensor] | None:
    """Return the Triton kernel, or None. One launch tests its requirements: Linux, GPU and C compiler."""
    try:
        from pixelshot.models.ops.attention_triton import Scores

        Scores.apply(*(torch.ones(shape, device=device) for shape in ((1, 2, 2), (1, 2, 2), (2,))))
    except Exception as error:
        warnings.warn(f"additive attention is not fused, since Triton failed: {error}", stacklevel=1)
        return None
    return Scores.apply
