"""Base class of latent-variable models, which bound the likelihood by importance sampling."""

import copy
import math
import zlib
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pixelshot.models.base import DensityModel, Episodes, SamplingInputs, require_at_least
from pixelshot.models.ops.precision import promote_to_float32


class LatentModel(DensityModel):
    """A model whose `log_prob` is the IWAE bound (Burda et al. 2016), or the ELBO with one sample."""

    is_bound = True
    noise_shape: tuple[int, ...]  # Shape of the standard normal noise for one image's latents.

    def __init__(
        self, shape: Sequence[int], levels: int, shot_counts: range, classes: int, importance_samples: int
    ) -> None:
        super().__init__(shape, levels, shot_counts, classes)
        require_at_least(1, importance_samples=importance_samples)
        self.importance_samples = importance_samples

    @abstractmethod
    def condition(self, support: Tensor | None, label: Tensor | None) -> Any:
        """Compute the context: all values that do not depend on the target image."""

    @abstractmethod
    def compute_log_weight(self, images: Tensor, context: Any, noise: Tensor, training: bool) -> Tensor:
        """Compute log p(x, z) - log q(z | x), [B], for the z ~ q that `noise` reparameterises.

        If `training`, the analytic KL divergence may replace the sampled log q(z | x) - log p(z).
        """

    @abstractmethod
    def decode_prior_sample(self, context: Any, noise: Tensor, generator: torch.Generator) -> Tensor:
        """Compute log p(x | z), [B,C,H,W,levels], for the z ~ p(z) that `noise` reparameterises."""

    def loss(self, episodes: Episodes) -> Tensor:
        images, support, label = episodes
        weight = next(self.parameters())
        noise = torch.randn(len(images), *self.noise_shape, dtype=weight.dtype, device=weight.device)
        elbo = self.compute_log_weight(images, self.condition(support, label), noise, training=True)
        return -elbo.mean() / math.prod(self.shape)

    def forward(self, episodes: Episodes) -> Tensor:
        images, support, label = episodes
        context = self.condition(support, label)
        # Noise is seeded by each image's pixels, so its score is deterministic and independent of the batch.
        seeds = (zlib.crc32(image.numpy().tobytes()) for image in images.cpu())
        noise = [
            self._sample_latent_noise(self.importance_samples, torch.Generator().manual_seed(seed))
            for seed in seeds
        ]
        samples = torch.stack(noise, dim=1)  # [K,B,...]
        log_weights = [self.compute_log_weight(images, context, sample, training=False) for sample in samples]
        return torch.stack(log_weights).logsumexp(0) - math.log(self.importance_samples)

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
        # Scales the variance by `temperature`.
        noise = self._sample_latent_noise(count, generator) * math.sqrt(temperature)
        log_probs = self.decode_prior_sample(self.condition(support, label), noise, generator)
        inputs = SamplingInputs(self.sample_uniform_noise(count, generator), temperature)
        return inputs.select_levels(log_probs).byte()

    def build_other_estimators(self) -> dict[str, DensityModel]:
        elbo = copy.copy(self)  # A shallow copy shares the weights.
        elbo.importance_samples = 1
        return {"elbo": elbo}

    def compute_pixel_log_probs(self, logits: Tensor) -> Tensor:
        """Normalise `logits` [B,H,W,C * levels] to [B,C,H,W,levels]. Dimensions are independent given z."""
        return promote_to_float32(logits).unflatten(-1, (-1, self.levels)).log_softmax(-1).movedim(3, 1)

    def _sample_latent_noise(self, count: int, generator: torch.Generator) -> Tensor:
        return torch.randn(count, *self.noise_shape, generator=generator).to(next(self.parameters()))


class Gaussian:
    """A diagonal Gaussian. The last axis of `output` is split into means and standard deviations."""

    def __init__(self, output: Tensor) -> None:
        self.mean, raw_deviation = promote_to_float32(output).chunk(2, dim=-1)
        self.deviation = F.softplus(raw_deviation) + 1e-3

    def reparameterise(self, noise: Tensor) -> Tensor:
        return self.mean + self.deviation * noise

    def compute_log_ratio(self, prior: "Gaussian", noise: Tensor, analytic: bool = False) -> Tensor:
        """Compute log q(z) - log p(z), [B], at the z of `noise`; if `analytic`, the KL divergence instead."""
        ratio, offset = self.deviation / prior.deviation, (self.mean - prior.mean) / prior.deviation
        if analytic:
            squares = offset.square() + ratio.square() - 1
        else:
            squares = (offset + ratio * noise).square() - noise.square()
        return (squares / 2 - ratio.log()).flatten(1).sum(1)
