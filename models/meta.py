"""Meta PixelCNN and Attention Meta PixelCNN (Reed et al. 2018, section 3.2 and algorithm 1)."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.func import functional_call

from pixelshot.models.base import AutoregressiveModel, Episodes, SamplingInputs, require_at_least
from pixelshot.models.layers.conv import Conv
from pixelshot.models.ops.precision import disable_autocast, promote_to_float32
from pixelshot.models.pixelcnn import PixelCNN

PIXELS_PER_INNER_LOOP = 2**13

Weights = dict[str, Tensor]  # Keyed by parameter name; each tensor has a leading episode axis.


class MetaPixelCNN(AutoregressiveModel):
    """A PixelCNN conditioned by a gradient step on the support set; training differentiates the step.

    The inner loss is g of algorithm 1, or the NLL of the support images. It uses the unconditioned network,
    without attention or labels. The weights of g take no inner step.
    """

    def __init__(
        self,
        shape: Sequence[int] = (1, 26, 26),
        levels: int = 2,
        shots: int = 4,
        classes: int = 0,
        attention: bool = False,
        inner_loss: Literal["learned", "likelihood"] = "learned",
        inner_steps: int = 1,
        inner_rate: float = 0.1,
        layers: int = 12,
        planes: int = 24,
        head_planes: int = 32,
        encoder_planes: int = 32,
        embedding: int = 32,
        dense_block: int = 0,
        leave_one_out: bool = False,
    ) -> None:
        super().__init__(shape, levels, range(shots, shots + 1), classes)
        require_at_least(1, shots=shots, inner_steps=inner_steps)
        if inner_loss not in ("learned", "likelihood"):
            raise ValueError(f"inner_loss must be learned or likelihood, not {inner_loss!r}")
        if leave_one_out and inner_steps > 1:
            raise ValueError(f"leave_one_out requires inner_steps=1, not {inner_steps}")
        self.leave_one_out = leave_one_out
        self.has_attention, self.inner_steps, self.inner_rate = attention, inner_steps, inner_rate
        self.net = PixelCNN(
            shape,
            levels,
            shots if attention else 0,
            classes,
            attention,
            layers,
            planes,
            head_planes,
            encoder_planes,
            embedding,
            dense_block=dense_block,
        )
        self.reach = self.net.reach
        self.g = LearnedLoss(planes) if inner_loss == "learned" else None

    def loss(self, episodes: Episodes) -> Tensor:
        """Compute the loss. With `leave_one_out`, each image of an episode is a target of the other images.

        A step on a support set is the mean of the per-image steps, so each gradient serves `shots` targets.
        """
        images, support, label = episodes
        if support is None or not self.leave_one_out:
            return super().loss(episodes)
        # [E,N,C,H,W]
        group = torch.cat([images[:, None], support.expand(len(images), -1, -1, -1, -1)], dim=1)
        size, indices = group.shape[:2], torch.arange(group.shape[1], device=group.device)
        mean_weights = (indices[:, None] != indices) / (len(indices) - 1)
        per_image_weights = self._run_inner_loop(group.flatten(0, 1)[:, None], second_order=True)
        with disable_autocast(mean_weights):
            weights = {
                name: (mean_weights.to(w) @ w.reshape(*size, -1)).view(w.shape)
                for name, w in per_image_weights.items()
            }
        support_sets = group[:, (indices[:, None] + indices[1:]) % len(indices)].flatten(0, 1)
        labels = None if label is None else label[:, None].expand(size).flatten()
        rotated = Episodes(group.flatten(0, 1), support_sets if self.has_attention else None, labels)
        nll = (
            -_call_with_weights(self.net, weights, lambda: self.net(rotated)).view(size)
            / images.shape[1:].numel()
        )

        # A small group repeats support images, and predicting a duplicate would only train copying.
        is_unique = (group[:, :, None] == group[:, None]).flatten(3).all(3).sum(2) == 1
        loss_mask = is_unique | (indices == 0)
        return (nll * loss_mask).sum() / loss_mask.sum()

    def conditionals(self, episodes: Episodes) -> Tensor:
        return self._call_adapted(
            episodes.support, lambda support: self.net.conditionals(episodes._replace(support=support))
        )

    def compute_pixel_log_probs(self, episodes: Episodes) -> Tensor:
        return self._call_adapted(
            episodes.support,
            lambda support: self.net.compute_pixel_log_probs(episodes._replace(support=support)),
        )

    def run_sampler(self, inputs: SamplingInputs, support: Tensor | None, label: Tensor | None) -> Tensor:
        return self._call_adapted(support, lambda support: self.net.run_sampler(inputs, support, label))

    def compute_attention_maps(self, episodes: Episodes) -> Tensor | None:
        return self._call_adapted(episodes.support, lambda _: self.net.compute_attention_maps(episodes))

    def pixel_order(self) -> Tensor:
        return self.net.pixel_order()

    def adapt_weights(self, support: Tensor) -> Weights:
        """Return weights adapted to `support`. Without gradients, episodes are chunked to bound memory."""
        if torch.is_grad_enabled():
            return self._run_inner_loop(support, second_order=True)
        size = max(1, PIXELS_PER_INNER_LOOP // support[0, :, 0].numel())
        chunks = [self._run_inner_loop(chunk, second_order=False) for chunk in support.split(size)]
        return {name: torch.cat([chunk[name] for chunk in chunks]) for name in chunks[0]}

    def _run_inner_loop(self, support: Tensor, second_order: bool) -> Weights:
        """Run line 7 of algorithm 1 for all episodes in parallel, each on its own copy of the weights."""
        with torch.inference_mode(False), torch.enable_grad():  # Inference also needs this gradient.
            support = support.clone()  # Autograd rejects tensors created in inference mode.
            weights = {
                name: weight.expand(len(support), *weight.shape).requires_grad_()
                for name, weight in self.net.named_parameters()
                if not name.startswith("conditioner.")
            }
            for _ in range(self.inner_steps):
                loss = _call_with_weights(self.net, weights, lambda: self._compute_inner_loss(support))
                gradients = torch.autograd.grad(
                    loss, [*weights.values()], create_graph=second_order, allow_unused=True
                )
                # The learned loss depends only on the layers up to the middle; later layers stay shared.
                weights = {
                    name: weight - self.inner_rate * gradient
                    for (name, weight), gradient in zip(weights.items(), gradients, strict=True)
                    if gradient is not None
                }
        return weights

    def _compute_inner_loss(self, support: Tensor) -> Tensor:
        """Return the inner loss, averaged over each support set and summed over the independent episodes."""
        images = support.flatten(0, 1)
        if self.g is None:
            return self.net.loss(Episodes(images)) * len(support)
        return self.g(self.net.compute_middle_features(images)).sum() / support.shape[1]

    def _call_adapted(self, support: Tensor | None, function: Callable[[Tensor | None], Any]) -> Any:
        """Call `function` under the adapted weights, with `support` if the network has attention."""
        assert support is not None
        weights = self.adapt_weights(support)
        if len(support) == 1:  # All targets share the weights, so drop the episode axis.
            weights = {name: weight[0] for name, weight in weights.items()}
        return _call_with_weights(
            self.net, weights, lambda: function(support if self.has_attention else None)
        )


class LearnedLoss(nn.Module):
    """The loss g: the L2 norm of the output of three 3x3 convolutions with stride 2. [B,H,W,P] -> [B]."""

    def __init__(self, planes: int) -> None:
        super().__init__()
        conv = partial(Conv, planes, planes, (3, 3), stride=2, padding=1)
        # A smooth activation, because training needs its second derivative.
        self.convs = nn.Sequential(conv(), nn.SiLU(), conv(), nn.SiLU(), conv())

    def forward(self, features: Tensor) -> Tensor:
        return torch.linalg.vector_norm(promote_to_float32(self.convs(features)), dim=(1, 2, 3))


class _Caller(nn.Module):
    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, function: Callable[[], Any]) -> Any:
        return function()


def _call_with_weights(net: nn.Module, weights: Weights, function: Callable[[], Any]) -> Any:
    """Call `function` with `weights` substituted in `net`; `functional_call` covers only `forward`."""
    return functional_call(
        _Caller(net), {f"net.{name}": value for name, value in weights.items()}, (function,)
    )


meta = partial(MetaPixelCNN)
attention_meta = partial(MetaPixelCNN, attention=True)
