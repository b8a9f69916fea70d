"""A uniform mixture over the scan orders obtained by flips and 90-degree rotations."""

import math

import torch
from torch import Tensor

from pixelshot.models.base import DensityModel, Episodes
from pixelshot.models.orientations import ORIENTATION_COUNT, TRANSPOSE, invert_orientations, orient_images


class OrderMixture(DensityModel):
    """p(x | s) is the mean of `model`'s p(T x | T s) over the first `order_count` orientations T.

    Each T permutes the pixels, so the mixture is exact and normalised. Scoring runs one forward pass per
    order, and sampling selects one order per image.
    """

    def __init__(self, model: DensityModel, order_count: int) -> None:
        super().__init__(model.shape, model.levels, model.shot_counts, model.classes)
        max_count = count_orders(model)
        if not 1 <= order_count <= max_count:
            raise ValueError(
                f"orders must be from 1 to {max_count} for shape {model.shape}, not {order_count}"
            )
        self.model, self.order_count = model, order_count
        self.is_bound, self.preprocessing, self.training = model.is_bound, model.preprocessing, model.training

    def forward(self, episodes: Episodes) -> Tensor:
        images, support, label = episodes
        log_probs = [
            self.model(
                Episodes(
                    orient_images(images, orientation), *self._orient_inputs(support, label, orientation)
                )
            )
            for orientation in torch.arange(self.order_count, device=self.device).split(1)
        ]
        return torch.stack(log_probs).logsumexp(0) - math.log(self.order_count)

    def generate(
        self, count: int, support: Tensor | None, label: Tensor | None, generator: torch.Generator
    ) -> Tensor:
        return self.generate_tempered(count, support, label, generator, 1.0)

    def generate_tempered(
        self,
        count: int,
        support: Tensor | None,
        label: Tensor | None,
        generator: torch.Generator,
        temperature: float,
    ) -> Tensor:
        orientations = torch.randint(self.order_count, (count,), generator=generator).to(self.device)
        inputs = count, *self._orient_inputs(support, label, orientations), generator
        if temperature == 1:  # A custom model may support no other temperature.
            images = self.model.generate(*inputs)
        else:
            images = self.model.generate_tempered(*inputs, temperature)
        return orient_images(images, invert_orientations(orientations))

    def _orient_inputs(
        self, support: Tensor | None, label: Tensor | None, orientations: Tensor
    ) -> tuple[Tensor | None, Tensor | None]:
        oriented = None if support is None else orient_images(support, orientations)
        return oriented, orientations if self.model.transform_labels else label


def mix_orders(model: DensityModel, orders: int) -> DensityModel:
    """Return the mixture of `model` over `orders` scan orders, or `model` itself if `orders` is 1."""
    if orders != 1 and isinstance(model, OrderMixture):
        raise ValueError(f"orders is {orders}, but the model is already a mixture of {model.order_count}")
    return model if orders == 1 else OrderMixture(model, orders)


def count_orders(model: DensityModel) -> int:
    """Count the orientations that keep the shape of `model`'s images."""
    return ORIENTATION_COUNT if model.shape[1] == model.shape[2] else TRANSPOSE
