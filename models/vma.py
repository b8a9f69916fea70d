"""Variational Memory Addressing (Bornschein et al. 2017)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pixelshot.models.base import compute_log_likelihood, require_at_least
from pixelshot.models.latent import Gaussian, LatentModel
from pixelshot.models.layers.conv import Conv, fold_blocks, unfold_blocks


class VariationalMemory(LatentModel):
    """A VAE in which an address selects the support image that conditions the prior and the decoder.

    The original learns a posterior over addresses with VIMCO. Support sets here are small, so the address is
    marginalised under a uniform prior, which equals the bound with the optimal posterior.
    """

    def __init__(
        self,
        shape: Sequence[int] = (1, 26, 26),
        levels: int = 2,
        shots: int = 4,
        classes: int = 0,
        planes: int = 32,
        embedding: int = 256,
        latents: int = 32,
        importance_samples: int = 32,
        free_nats: int = 0,
    ) -> None:
        super().__init__(shape, levels, range(shots, shots + 1), classes, importance_samples)
        require_at_least(1, shots=shots, planes=planes, embedding=embedding, latents=latents)
        require_at_least(0, free_nats=free_nats)
        self.free_nats = free_nats
        channels, height, width = self.shape
        # All addresses share the noise, so that duplicating a support image does not change the bound.
        self.noise_shape = (latents,)
        self.coarse_size = (-(-height // 4), -(-width // 4))

        def build_conv(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
            return nn.Sequential(Conv(inputs, outputs, (3, 3), stride=stride, padding=1, gain=1.5), nn.SiLU())

        def build_mlp(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(Conv(inputs, embedding), nn.SiLU(), Conv(embedding, outputs, gain=0.3))

        self.to_map = nn.Sequential(build_conv(4 * channels, planes), build_conv(planes, planes))
        self.to_code = nn.Sequential(
            build_conv(planes, planes, stride=2),
            Conv(planes, embedding, self.coarse_size),
            nn.LayerNorm(embedding, elementwise_affine=False),
        )
        if classes:
            self.labels = nn.Embedding(classes, embedding)
        self.prior = build_mlp(embedding, 2 * latents)
        self.posterior = build_mlp(2 * embedding, 2 * latents)
        self.expand = build_mlp(embedding + latents, math.prod(self.coarse_size) * planes)
        self.upsample = build_conv(planes, 4 * planes)
        self.render = nn.Sequential(
            build_conv(2 * planes, planes), build_conv(planes, planes), Conv(planes, 4 * channels * levels)
        )

    def condition(self, support: Tensor | None, label: Tensor | None) -> Sequence[Tensor]:
        """Encode the memory: each support image's feature map [B,S,h,w,P] and code [B,S,1,1,E]."""
        assert support is not None
        maps, codes = (x.unflatten(0, support.shape[:2]) for x in self._encode_images(support.flatten(0, 1)))
        return maps, codes if label is None else codes + self.labels(label)[:, None, None, None]

    def compute_log_weight(
        self, images: Tensor, context: Sequence[Tensor], noise: Tensor, training: bool
    ) -> Tensor:
        count, shots = len(noise), context[0].shape[1]
        # One row per address.
        maps, codes = (x.expand(count, *x.shape[1:]).flatten(0, 1) for x in context)
        target = self._encode_images(images)[1].repeat_interleave(shots, dim=0)
        prior, posterior = (
            Gaussian(self.prior(codes)),
            Gaussian(self.posterior(torch.cat([codes, target], -1))),
        )
        noise = noise.repeat_interleave(shots, dim=0)[:, None, None]
        z = posterior.reparameterise(noise)
        log_weights = compute_log_likelihood(
            self._decode_latents(maps, codes, z), images.repeat_interleave(shots, dim=0)
        )
        # With several addresses, training on a sampled KL divergence leaves the latent nearly unused.
        log_ratio = posterior.compute_log_ratio(prior, noise, analytic=training)
        log_weights = log_weights - (log_ratio.clamp(min=self.free_nats) if training else log_ratio)
        return log_weights.view(count, shots).logsumexp(1) - math.log(shots)

    def decode_prior_sample(
        self, context: Sequence[Tensor], noise: Tensor, generator: torch.Generator
    ) -> Tensor:
        count, shots = len(noise), context[0].shape[1]
        addresses = torch.arange(count), torch.randint(shots, (count,), generator=generator)
        maps, codes = (x.expand(count, *x.shape[1:])[addresses] for x in context)
        return self._decode_latents(
            maps, codes, Gaussian(self.prior(codes)).reparameterise(noise[:, None, None])
        )

    def _encode_images(self, images: Tensor) -> tuple[Tensor, Tensor]:
        maps = self.to_map(fold_blocks(self.embed(images)).flatten(3))
        return maps, self.to_code(maps)

    def _decode_latents(self, maps: Tensor, codes: Tensor, z: Tensor) -> Tensor:
        coarse = self.expand(torch.cat([codes, z], dim=-1)).view(len(z), *self.coarse_size, -1)
        fine = unfold_blocks(self.upsample(coarse).unflatten(3, (4, -1)), *maps.shape[1:3])
        logits = self.render(torch.cat([fine, maps], dim=-1)).unflatten(3, (4, -1))
        return self.compute_pixel_log_probs(unfold_blocks(logits, *self.shape[1:]))
