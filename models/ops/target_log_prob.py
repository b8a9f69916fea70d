"""A fused linear layer and log-softmax that returns only the target level's log-probability."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pixelshot.models.layers.attention import get_block_elements
from pixelshot.models.layers.conv import convolve


class TargetLogProb(torch.autograd.Function):
    """Features [B,h,w,F] and levels [B,h,w,1] -> their log-probabilities, in the precision of the weights.

    The gradient has no cancellation, so it is stored and multiplied in the precision of the input.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, level: Tensor) -> Tensor:
        chunk_size = max(1, get_block_elements(x) // (x.shape[1:3].numel() * len(weight)))
        log_probs = weight.new_empty(level.shape)
        errors = x.new_empty(*x.shape[:3], len(weight) if any(ctx.needs_input_grad) else 0)
        for rows in (slice(start, start + chunk_size) for start in range(0, len(x), chunk_size)):
            logits = convolve(x[rows].to(weight.dtype), weight, bias)
            probabilities = logits.softmax(-1)
            # The maximum probability cannot underflow, so the normaliser is derived from it.
            normaliser = logits.amax(-1, keepdim=True) - probabilities.amax(-1, keepdim=True).log()
            log_probs[rows] = logits.gather(-1, level[rows]) - normaliser
            if errors.numel():
                errors[rows] = probabilities.scatter_(-1, level[rows], log_probs[rows].expm1())
        ctx.save_for_backward(x, weight, bias, level, errors)
        return log_probs

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        x, weight, bias, level, errors = ctx.saved_tensors
        if torch.is_grad_enabled():  # A second derivative needs `errors` in the autograd graph.
            probabilities = F.linear(x.to(weight.dtype), weight, bias).softmax(-1)
            errors = (probabilities - F.one_hot(level[..., 0], len(weight))).to(x.dtype)
        grad = -grad.to(x.dtype)
        inputs = F.pad(x, (0, 1), value=1) * grad  # The bias is the weight of a constant input.
        weight_grad = errors.flatten(0, 2).T @ inputs.flatten(0, 2)
        return (errors @ weight.to(x.dtype)) * grad, weight_grad[:, :-1], weight_grad[:, -1], None
