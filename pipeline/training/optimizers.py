"""Optimisers and their learning-rate schedule."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from pixelshot.pipeline.training.settings import TrainingConfig

WARMUP_FRACTION = 0.02
MOMENTUM = 0.95
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)


class Optimizer:
    """One optimiser for the weight matrices and one for all other parameters, with a stateless schedule."""

    def __init__(self, model: nn.Module, settings: TrainingConfig, bfloat16: bool = False) -> None:
        self.settings = settings
        matrices = [parameter for parameter in model.parameters() if parameter.dim() == 2]
        other_parameters = [parameter for parameter in model.parameters() if parameter.dim() != 2]
        # A tensor, so that a captured CUDA graph reads its current value.
        self.learning_rate = torch.zeros((), device=next(model.parameters()).device)

        def build_default(parameters: list[nn.Parameter], weight_decay: float) -> torch.optim.Optimizer:
            is_cuda = self.learning_rate.is_cuda
            options: dict[str, Any] = {"weight_decay": weight_decay, "capturable": is_cuda}
            if settings.optimizer == "rmsprop":
                return torch.optim.RMSprop(parameters, self.learning_rate, foreach=is_cuda, **options)
            return torch.optim.AdamW(parameters, self.learning_rate, fused=True, **options)

        def build_for_matrices(parameters: list[nn.Parameter], weight_decay: float) -> torch.optim.Optimizer:
            if settings.optimizer != "muon":
                return build_default(parameters, weight_decay)
            dtype = torch.bfloat16 if bfloat16 else torch.float32
            return Muon(parameters, self.learning_rate, weight_decay, dtype)

        # A custom model may have no matrices, or only matrices.
        self.optimizers = [build_for_matrices(matrices, settings.weight_decay)] if matrices else []
        self.optimizers += [build_default(other_parameters, 0)] if other_parameters else []

    def set_learning_rate(self, progress: float) -> None:
        """Set the learning rate for a step that starts at `progress`, the completed fraction of the run."""
        linear_factor = min((progress + 1 / self.settings.steps) / WARMUP_FRACTION, 1 - progress)
        factor = linear_factor if self.settings.schedule == "linear" else 1
        self.learning_rate.fill_(self.settings.learning_rate * factor)

    def step(self) -> None:
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()

    def state_dict(self) -> list[dict[str, Any]]:
        return [optimizer.state_dict()["state"] for optimizer in self.optimizers]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for optimizer, state in zip(self.optimizers, states, strict=True):
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
            optimizer.param_groups[0]["lr"] = self.learning_rate


class Muon(torch.optim.Optimizer):
    """`torch.optim.Muon` with `match_rms_adamw`, so that it can share AdamW's learning rate.

    PyTorch updates one matrix at a time. This class batches all matrices of one shape, which needs far fewer
    kernel calls.
    """

    def __init__(
        self, matrices: list[nn.Parameter], learning_rate: Tensor, weight_decay: float, dtype: torch.dtype
    ) -> None:
        super().__init__(matrices, {"lr": learning_rate})
        self.weight_decay, self.dtype = weight_decay, dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        learning_rate = self.param_groups[0]["lr"]
        matrices_by_shape = defaultdict(list)
        for matrix in self.param_groups[0]["params"]:
            if matrix.grad is not None:
                matrices_by_shape[matrix.shape].append(matrix)
        for shape, matrices in matrices_by_shape.items():
            gradients = torch.stack([matrix.grad for matrix in matrices])
            state = self.state[matrices[0]]
            if not state:
                state["momentum"] = torch.zeros_like(gradients)
            nesterov = gradients.lerp_(state["momentum"].lerp_(gradients, 1 - MOMENTUM), MOMENTUM)
            scale = 0.2 * max(shape) ** 0.5  # Matches the RMS of an AdamW update.
            update = _orthogonalise_matrices(nesterov.to(self.dtype)).to(nesterov.dtype) * scale
            weights = torch.stack(matrices)
            weights -= learning_rate * update.add_(weights, alpha=self.weight_decay)
            torch._foreach_copy_(matrices, weights.unbind())


def _orthogonalise_matrices(x: Tensor) -> Tensor:
    """Bring the singular values of each matrix in `x` [N,rows,columns] close to 1, by Newton-Schulz."""
    if x.shape[1] > x.shape[2]:
        return _orthogonalise_matrices(x.mT).mT
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), x, beta=a)
    return x
