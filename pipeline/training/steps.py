"""One training step, run eagerly or replayed from a CUDA graph."""

from collections.abc import Callable

import torch
from torch import Tensor

from pixelshot.models.base import DensityModel, Episodes
from pixelshot.models.ops.cuda_graph import GraphedFunction
from pixelshot.pipeline.training.device import DeviceConfig
from pixelshot.pipeline.training.optimizers import Optimizer

MAX_GRADIENT_NORM = 1.0
STEPS_BEFORE_CAPTURE = 3  # Eager steps, in which libraries select kernels and the optimiser allocates state.


def build_train_step(
    model: DensityModel, optimizer: Optimizer, device_config: DeviceConfig, use_fast_path: bool
) -> Callable[[Episodes], Tensor]:
    step = EagerStep(model, optimizer, device_config)
    if device_config.device.type != "cuda" or not use_fast_path:
        return step
    model.enable_fast_path()
    graphed_step = GraphedFunction(
        lambda *fields: step(Episodes(*fields)), device_config.device, STEPS_BEFORE_CAPTURE
    )
    return lambda episodes: graphed_step(*episodes.to(device_config.device)).clone()


class EagerStep:
    def __init__(self, model: DensityModel, optimizer: Optimizer, device_config: DeviceConfig) -> None:
        self.model, self.optimizer, self.device_config = model, optimizer, device_config

    def __call__(self, episodes: Episodes) -> Tensor:
        """Update the weights on `episodes`, and return the loss without synchronising with the device."""
        with self.device_config.autocast():
            loss = self.model.loss(episodes.to(self.device_config.device))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), MAX_GRADIENT_NORM, foreach=True)
        self.optimizer.step()
        return loss.detach()
