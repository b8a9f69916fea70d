"""Conditional ConvDRAW (Gregor et al. 2016; Reed et al. 2018, appendix 6.2)."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from pixelshot.models.base import Episodes, compute_log_likelihood, require_at_least
from pixelshot.models.latent import Gaussian, LatentModel
from pixelshot.models.layers.conv import Conv, fold_blocks, unfold_blocks

SATURATION = 3  # Above this magnitude, the derivative of tanh is below 0.01.


class ConvDRAW(LatentModel):
    """A recurrent VAE: at each step, an encoder reads the residual and a decoder adds to the canvas.

    Both are ConvLSTMs at half resolution. Four convolutions encode the support set, and the code is
    concatenated to both states at every step. The prior is computed from the decoder's state. The default
    widths give approximately the paper's 53M parameters.
    """

    def __init__(
        self,
        shape: Sequence[int] = (1, 26, 26),
        levels: int = 2,
        shots: int = 4,
        classes: int = 0,
        draw_steps: int = 12,
        planes: int = 314,
        latents: int = 4,
        kernel: Literal[3, 5] = 5,
        importance_samples: int = 32,
    ) -> None:
        super().__init__(shape, levels, range(shots, shots + 1), classes, importance_samples)
        require_at_least(1, shots=shots, draw_steps=draw_steps, planes=planes, latents=latents)
        channels, height, width = self.shape
        self.noise_shape = (draw_steps, -(-height // 2), -(-width // 2), latents)

        def build_conv(inputs: int, outputs: int, size: int = 3, gain: float = 1) -> Conv:
            return Conv(inputs, outputs, (size, size), padding=size // 2, gain=gain)

        self.support_encoder = nn.Sequential(build_conv(4 * shots * channels, planes))
        for _ in range(3):
            self.support_encoder.extend([nn.SiLU(), build_conv(planes, planes, gain=1.5)])
        if classes:
            self.labels = nn.Embedding(classes, planes)
        # Concatenating a constant to the states adds a constant to the gates, so it is convolved once.
        self.support_gates = build_conv(planes, 8 * planes, kernel, gain=0.5)
        self.encoder_gates = build_conv(8 * channels + 2 * planes, 4 * planes, kernel)
        self.decoder_gates = build_conv(latents + 4 * channels + planes, 4 * planes, kernel)
        self.posterior = build_conv(planes, 2 * latents, gain=0.1)
        self.prior = build_conv(planes, 2 * latents, gain=0.1)
        self.write = build_conv(planes, 4 * channels * levels, gain=0.5)

    def loss(self, episodes: Episodes) -> Tensor:
        # Without a penalty, the support code can grow until its tanh saturates permanently. Unlike a
        # normalisation, the penalty keeps stored weights valid.
        excess = (self._encode_support(episodes.support, episodes.label).abs() - SATURATION).relu()
        return super().loss(episodes) + excess.square().mean()

    def condition(self, support: Tensor | None, label: Tensor | None) -> Sequence[Tensor]:
        """Return the decoder's initial state and the support biases of the encoder and decoder gates."""
        code = self._encode_support(support, label).tanh()
        return code, *self.support_gates(code).chunk(2, dim=-1)

    def compute_log_weight(
        self, images: Tensor, context: Sequence[Tensor], noise: Tensor, training: bool
    ) -> Tensor:
        # With thousands of latents, a sampled KL divergence would make the gradient too noisy.
        target = fold_blocks(self.embed(images)).flatten(3)
        log_probs, log_ratio = self._run_steps(context, noise, target, analytic=training)
        return compute_log_likelihood(log_probs, images) + log_ratio

    def decode_prior_sample(
        self, context: Sequence[Tensor], noise: Tensor, generator: torch.Generator
    ) -> Tensor:
        return self._run_steps(context, noise, target=None)[0]

    def _encode_support(self, support: Tensor | None, label: Tensor | None) -> Tensor:
        assert support is not None
        code = self.support_encoder(fold_blocks(self.embed(support.flatten(1, 2))).flatten(3))
        return code if label is None else code + self.labels(label)[:, None, None]

    def _run_steps(
        self, context: Sequence[Tensor], noise: Tensor, target: Tensor | None, analytic: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Return the pixel log-probabilities and log p(z) - log q(z | x). Without `target`, z ~ p(z)."""
        code, encoder_bias, decoder_bias = context
        decoder = code.expand(len(noise), -1, -1, -1)
        encoder = encoder_cell = decoder_cell = torch.zeros_like(decoder)
        canvas = noise.new_zeros(*decoder.shape[:3], 4 * self.shape[0], self.levels)
        log_ratio = noise.new_zeros(len(noise))
        for step_noise in noise.unbind(1):
            expected_image = (canvas.softmax(-1) * self.get_level_values()).sum(-1)
            prior = Gaussian(self.prior(decoder))
            if target is None:
                z = prior.reparameterise(step_noise)
            else:
                inputs = _concat_to_state(encoder, decoder, target, target - expected_image)
                encoder, encoder_cell = _step_lstm(self.encoder_gates(inputs) + encoder_bias, encoder_cell)
                posterior = Gaussian(self.posterior(encoder))
                z = posterior.reparameterise(step_noise)
                log_ratio = log_ratio - posterior.compute_log_ratio(prior, step_noise, analytic)
            gates = self.decoder_gates(_concat_to_state(decoder, z, expected_image)) + decoder_bias
            decoder, decoder_cell = _step_lstm(gates, decoder_cell)
            canvas = canvas + self.write(decoder).unflatten(-1, (-1, self.levels))
        logits = unfold_blocks(canvas.flatten(3).unflatten(3, (4, -1)), *self.shape[1:])
        return self.compute_pixel_log_probs(logits), log_ratio


def _concat_to_state(state: Tensor, *others: Tensor) -> Tensor:
    return torch.cat([state, *(x.to(state.dtype) for x in others)], dim=-1)


def _step_lstm(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """Return the next hidden state and cell state."""
    forget_gate, input_gate, output_gate, candidate = gates.sigmoid().chunk(4, dim=-1)
    cell = forget_gate * cell + input_gate * (2 * candidate - 1)
    return output_gate * cell.tanh(), cell
