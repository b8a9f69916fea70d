"""Abstract base classes and input types of all models."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

PIXELS_PER_PASS = 2**14  # Chunk size for scoring; bounds memory and fits in the CPU cache.
GPU_BATCH_FACTOR = 32  # Chunks are this much larger on a GPU, to reduce the number of kernel launches.
MIN_TEMPERATURE = 1e-6  # Lower bound on temperature: prevents division by zero; approximates argmax.


class Episodes(NamedTuple):
    """A batch of target images with their optional support sets and labels."""

    images: Tensor  # uint8 [B,C,H,W]
    support: Tensor | None = None  # uint8 [B,S,C,H,W]; [1,S,C,H,W] if all targets share it
    label: Tensor | None = None  # int64 [B]; [1] if all targets share it

    def to(self, device: torch.device | str) -> "Episodes":
        images = copy_to_device(self.images, device)
        return Episodes(images, *(x if x is None else copy_to_device(x, device) for x in self[1:]))

    def select(self, index: slice | Tensor) -> "Episodes":
        return Episodes(self.images[index], *(x if x is None or len(x) == 1 else x[index] for x in self[1:]))


@dataclass(frozen=True)
class SamplingInputs:
    """Inputs that map conditionals to pixel levels. Indexing applies to `noise` and `fixed_levels`."""

    noise: Tensor  # uniform [B,C,H,W]
    temperature: float = 1.0
    fixed_levels: Tensor | None = None  # int64 [B,C,H,W]: levels to keep; -1 where a level is sampled

    def __getitem__(self, index: Any) -> "SamplingInputs":
        return SamplingInputs(
            self.noise[index],
            self.temperature,
            None if self.fixed_levels is None else self.fixed_levels[index],
        )

    def select_levels(self, log_probs: Tensor) -> Tensor:
        """Map `log_probs` [...,levels] to levels with the shape of `noise`."""
        if self.temperature != 1:
            log_probs = (log_probs / max(self.temperature, MIN_TEMPERATURE)).log_softmax(-1)
        levels = choose_level(log_probs, self.noise)
        return levels if self.fixed_levels is None else levels.where(self.fixed_levels < 0, self.fixed_levels)


class DensityModel(nn.Module, ABC):
    """A distribution over images of a fixed shape, with pixel values from 0 to `levels - 1`.

    Subclasses implement `forward` and `generate`. Callers use `log_prob` and `sample`, which validate their
    arguments.

    Args:
        shape: Image shape, (C, H, W).
        levels: Number of values per channel, from 2 to 256.
        shot_counts: Accepted support set sizes.
        classes: Number of class labels; 0 for a model without labels.

    Raises:
        ValueError: If an argument is out of range.
    """

    is_bound = False  # Whether `log_prob` returns a lower bound instead of the exact value.
    transform_labels = False  # Whether `label` encodes the augmentation applied to an episode.
    use_fast_path = False  # See `enable_fast_path`.
    recipe: dict[str, Any]  # Arguments with which `build` reconstructs this architecture.

    def __init__(self, shape: Sequence[int], levels: int, shot_counts: range, classes: int = 0) -> None:
        super().__init__()
        if len(shape) != 3 or min(shape) < 1:
            raise ValueError(f"shape must be (channels, height, width), each at least 1, not {tuple(shape)}")
        if not 2 <= levels <= 256:
            raise ValueError(f"levels must be from 2 to 256, not {levels}")
        require_at_least(0, shots=shot_counts.start, classes=classes)
        self.shape = (shape[0], shape[1], shape[2])
        self.levels = levels
        self.shot_counts = shot_counts
        self.classes = classes
        self.preprocessing: dict[str, Any] = {}  # How image files were converted to training pixels.

    @abstractmethod
    def forward(self, episodes: Episodes) -> Tensor:
        """Compute the log-probability of each target image.

        Args:
            episodes: Validated batch of B episodes, on the model's device.

        Returns:
            Log-probabilities in nats, [B].
        """

    @abstractmethod
    def generate(
        self, count: int, support: Tensor | None, label: Tensor | None, generator: torch.Generator
    ) -> Tensor:
        """Sample images from validated inputs.

        Args:
            count: Number of images.
            support: uint8 [count,S,C,H,W], [1,S,C,H,W] if shared, or None.
            label: int64 [count], [1] if shared, or None.
            generator: CPU generator; must be the only source of randomness.

        Returns:
            uint8 images [count,C,H,W].
        """

    def generate_tempered(
        self,
        count: int,
        support: Tensor | None,
        label: Tensor | None,
        generator: torch.Generator,
        temperature: float,
    ) -> Tensor:
        """Run `generate` at `temperature`. Override this to support temperatures other than 1."""
        raise ValueError(f"temperature must be 1 for {type(self).__name__}, not {temperature}")

    def enable_fast_path(self) -> Self:
        """Use Triton attention kernels and a CUDA graph sampler when the model is on a GPU."""
        module: Any
        for module in self.modules():
            if hasattr(module, "use_fast_path"):
                module.use_fast_path = True
        return self

    def loss(self, episodes: Episodes) -> Tensor:
        """Compute the training loss; by default the mean NLL in nats per dimension."""
        return -self(episodes).mean() / episodes.images.shape[1:].numel()

    def compute_attention_maps(self, episodes: Episodes) -> Tensor | None:
        """Return attention weights over the support set, [B,H,W,S,H,W], or None if unsupported."""
        return None

    def build_other_estimators(self) -> dict[str, "DensityModel"]:
        """Return named bounds or densities that share these weights. A trial scores each on the test set."""
        return {}

    def log_prob(
        self, images: Tensor, support: Tensor | None = None, *, label: Tensor | int | None = None
    ) -> Tensor:
        """Compute the log-probability of each image, or a lower bound if `is_bound`.

        Args:
            images: uint8 [B,C,H,W].
            support: uint8 [B,S,C,H,W], or [S,C,H,W] to share one support set across the batch.
            label: Class labels [B], or one shared label. Required if and only if `classes` is positive.

        Returns:
            Log-probabilities in nats, [B].

        Raises:
            TypeError: If `images` or `support` is not uint8.
            ValueError: If a shape, pixel value, support set size or label does not match the model.
        """
        return self._score_in_chunks(self, self._validate_episodes(images, support, label))

    @torch.no_grad()
    def sample(
        self,
        count: int,
        support: Tensor | None = None,
        *,
        label: Tensor | int | None = None,
        seed: int | None = None,
        temperature: float = 1.0,
    ) -> Tensor:
        """Sample images.

        Args:
            count: Number of images.
            support: uint8 [count,S,C,H,W], or [S,C,H,W] to share one support set across the batch.
            label: Class labels [count], or one shared label. Required if and only if `classes` is positive.
            seed: Seed of the sampling noise. None uses torch's default generator.
            temperature: Divisor of the log-probabilities. Values below 1 reduce noise and diversity.

        Returns:
            uint8 images [count,C,H,W].

        Raises:
            TypeError: If `support` is not uint8.
            ValueError: If an argument is out of range or does not match the model.
        """
        require_at_least(1, count=count)
        support, label = self._validate_support(support, count), self._validate_label(label, count)
        if temperature == 1:
            return self.generate(count, support, label, _get_generator(seed))
        return self.generate_tempered(
            count, support, label, _get_generator(seed), _validate_temperature(temperature)
        )

    def require_shots(self, shots: int) -> None:
        if shots not in self.shot_counts:
            min_shots, max_shots = self.shot_counts[0], self.shot_counts[-1]
            accepted = min_shots if min_shots == max_shots else f"{min_shots} to {max_shots}"
            raise ValueError(f"this model takes {accepted} support images, not {shots}")

    def embed(self, pixels: Tensor) -> Tensor:
        """Convert uint8 `pixels` [...,C,H,W] to network inputs [...,H,W,C]."""
        return self.get_level_values()[pixels.movedim(-3, -1).long()]

    def get_level_values(self) -> Tensor:
        """Return each level's input value, in [-1, 1] so that both binary levels differ from zero padding."""
        weight = next(self.parameters())
        return torch.linspace(-1, 1, self.levels, dtype=weight.dtype, device=weight.device)

    def sample_uniform_noise(self, count: int, generator: torch.Generator) -> Tensor:
        """Sample uniform noise [count,C,H,W] on the CPU, so that it is identical on every device."""
        return torch.rand(count, *self.shape, generator=generator).to(self.device)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

    def _score_in_chunks(self, score: Callable[[Episodes], Tensor], episodes: Episodes) -> Tensor:
        count = len(episodes.images)
        if count == 0:
            return torch.empty(0, device=self.device)
        support = episodes.support
        images_per_episode = 1 if support is None or len(support) == 1 else 1 + support.shape[1]
        chunk_pixels = PIXELS_PER_PASS * (1 if episodes.images.is_cpu else GPU_BATCH_FACTOR)
        chunk_size = max(1, chunk_pixels // (images_per_episode * self.shape[1] * self.shape[2]))
        return torch.cat(
            [score(episodes.select(slice(i, i + chunk_size))) for i in range(0, count, chunk_size)]
        )

    def _validate_episodes(
        self, images: Tensor, support: Tensor | None, label: Tensor | int | None
    ) -> Episodes:
        images = self._validate_pixels("images", images, ranks=(4,))
        count = len(images)
        return Episodes(images, self._validate_support(support, count), self._validate_label(label, count))

    def _validate_pixels(self, name: str, pixels: Tensor, ranks: tuple[int, ...]) -> Tensor:
        pixels = torch.as_tensor(pixels, device=self.device)
        if pixels.dtype != torch.uint8:
            raise TypeError(f"{name} must be uint8, not {pixels.dtype}")
        if pixels.dim() not in ranks or pixels.shape[-3:] != self.shape:
            raise ValueError(
                f"{name} must have {' or '.join(map(str, ranks))} dimensions ending in {list(self.shape)}, "
                f"not {list(pixels.shape)}"
            )
        if pixels.numel() and (max_value := int(pixels.max())) >= self.levels:
            raise ValueError(f"{name} must have values from 0 to {self.levels - 1}, not {max_value}")
        return pixels

    def _validate_support(self, support: Tensor | None, count: int) -> Tensor | None:
        if support is not None:
            support = self._validate_pixels("support", support, ranks=(4, 5))
            support = support if support.dim() == 5 else support[None]
            if len(support) not in (1, count):
                raise ValueError(f"support must have batch size 1 or {count}, not {len(support)}")
        shots = 0 if support is None else support.shape[1]
        self.require_shots(shots)
        return support if shots else None

    def _validate_label(self, label: Tensor | int | None, count: int) -> Tensor | None:
        if not self.classes:
            if label is not None:
                raise ValueError(f"label must be None for a model built with classes=0, not {label}")
            return None
        if label is None:
            raise ValueError(f"label must be an integer from 0 to {self.classes - 1}, not None")
        label = torch.as_tensor(label, device=self.device).reshape(-1)
        if len(label) not in (1, count):
            raise ValueError(f"label must have length 1 or {count}, not {len(label)}")
        if label.is_floating_point() or ((label < 0) | (label >= self.classes)).any():
            raise ValueError(f"label must contain integers from 0 to {self.classes - 1}, not {label}")
        return label.long()


class AutoregressiveModel(DensityModel):
    """A product of exact conditionals, one per image dimension.

    Subclasses implement `conditionals` and `pixel_order`. The constructor arguments are those of
    `DensityModel`.
    """

    reach: int  # Radius, in rows and columns, within which a pixel depends on every earlier pixel.

    @abstractmethod
    def conditionals(self, episodes: Episodes) -> Tensor:
        """Compute the distribution of each dimension, conditioned on the earlier dimensions.

        Args:
            episodes: Validated batch of B episodes, on the model's device.

        Returns:
            Normalised log-probabilities [B,C,H,W,levels].
        """

    @abstractmethod
    def pixel_order(self) -> Tensor:
        """Return each dimension's sampling step, [C,H,W]. Equal steps are sampled in parallel."""

    def run_sampler(self, inputs: SamplingInputs, support: Tensor | None, label: Tensor | None) -> Tensor:
        """Sample with one full forward pass per step of `pixel_order`. Subclasses have faster samplers."""
        images = torch.zeros_like(inputs.noise, dtype=torch.uint8)
        order = self.pixel_order().to(self.device)
        for step in order.unique():
            levels = inputs.select_levels(self.conditionals(Episodes(images, support, label)))
            images = torch.where(order == step, levels.byte(), images)
        return images

    def decode_noise(self, noise: Tensor, support: Tensor | None, label: Tensor | None) -> Tensor:
        """Map uniform `noise` [B,C,H,W] to images by applying `choose_level` to each conditional."""
        return self.run_sampler(SamplingInputs(noise), support, label)

    def forward(self, episodes: Episodes) -> Tensor:
        return self.compute_pixel_log_probs(episodes).sum((1, 2))

    def compute_pixel_log_probs(self, episodes: Episodes) -> Tensor:
        """Return the observed pixels' log-probabilities, [B,H,W]. Override this to skip the other levels."""
        return gather_pixel_log_probs(self.conditionals(episodes), episodes.images)

    def generate(
        self, count: int, support: Tensor | None, label: Tensor | None, generator: torch.Generator
    ) -> Tensor:
        return self.decode_noise(self.sample_uniform_noise(count, generator), support, label)

    def generate_tempered(
        self,
        count: int,
        support: Tensor | None,
        label: Tensor | None,
        generator: torch.Generator,
        temperature: float,
    ) -> Tensor:
        inputs = SamplingInputs(self.sample_uniform_noise(count, generator), temperature)
        return self.run_sampler(inputs, support, label)

    @torch.no_grad()
    def complete(
        self,
        images: Tensor,
        rows: int,
        support: Tensor | None = None,
        *,
        label: Tensor | int | None = None,
        seed: int | None = None,
        temperature: float = 1.0,
    ) -> Tensor:
        """Keep the top rows of each image, and sample the remaining rows conditioned on them.

        Args:
            images: uint8 [B,C,H,W].
            rows: Number of rows to keep, from 1 to H - 1.
            support: As in `log_prob`.
            label: As in `log_prob`.
            seed: As in `sample`.
            temperature: As in `sample`.

        Returns:
            uint8 images [B,C,H,W].

        Raises:
            TypeError: If `images` or `support` is not uint8.
            ValueError: If an argument is invalid, or `pixel_order` does not start with the top `rows` rows.
        """
        images, support, label = self._validate_episodes(images, support, label)
        require_at_least(1, images=len(images))
        if not 0 < rows < self.shape[1]:
            raise ValueError(f"rows must be from 1 to {self.shape[1] - 1}, not {rows}")
        order = self.pixel_order()
        if order[:, :rows].max() > order[:, rows:].min():
            raise ValueError(
                f"cannot complete with rows={rows}: this model does not sample the top rows first"
            )
        fixed_levels = images.long()
        fixed_levels[:, :, rows:] = -1
        noise = self.sample_uniform_noise(len(images), _get_generator(seed))
        inputs = SamplingInputs(noise, _validate_temperature(temperature), fixed_levels)
        return self.run_sampler(inputs, support, label)

    def surprise(
        self, images: Tensor, support: Tensor | None = None, *, label: Tensor | int | None = None
    ) -> Tensor:
        """Compute each pixel's contribution to the NLL.

        The arguments and exceptions are those of `log_prob`.

        Returns:
            Negative log-probabilities in nats, summed over channels, [B,H,W].
        """
        episodes = self._validate_episodes(images, support, label)
        return -self._score_in_chunks(self.compute_pixel_log_probs, episodes)


def copy_to_device(x: Tensor, device: torch.device | str) -> Tensor:
    """Return `x` on `device`. A copy to a GPU goes through pinned memory, so that the host does not wait."""
    if x.is_cpu and torch.device(device).type == "cuda":
        return x.contiguous().pin_memory().to(device, non_blocking=True)
    return x.to(device)


def gather_pixel_log_probs(log_probs: Tensor, images: Tensor) -> Tensor:
    """Gather `log_probs` [B,C,H,W,levels] at uint8 `images` [B,C,H,W], and sum over channels: [B,H,W]."""
    return log_probs.gather(-1, images.long()[..., None]).sum((1, 4))


def compute_log_likelihood(log_probs: Tensor, images: Tensor) -> Tensor:
    """Sum `gather_pixel_log_probs` over each image: [B]."""
    return gather_pixel_log_probs(log_probs, images).sum((1, 2))


def choose_level(log_probs: Tensor, noise: Tensor) -> Tensor:
    """Apply the inverse CDF of `log_probs` [...,levels] to uniform `noise` [...], and return levels [...]."""
    cdf = log_probs.softmax(-1).cumsum(-1)  # On a CPU, softmax is faster than exp.
    if noise.shape != cdf.shape[:-1]:
        shape = torch.broadcast_shapes(noise.shape, cdf.shape[:-1])
        noise, cdf = noise.expand(shape), cdf.expand(*shape, -1).contiguous()
    levels = torch.searchsorted(cdf, noise[..., None].contiguous(), right=True)[..., 0]
    return levels.clamp(max=cdf.shape[-1] - 1)  # After rounding, the CDF can end slightly below 1.


def require_at_least(minimum: int, **settings: int) -> None:
    for name, value in settings.items():
        if value < minimum:
            raise ValueError(f"{name} must be at least {minimum}, not {value}")


def _get_generator(seed: int | None) -> torch.Generator:
    return torch.default_generator if seed is None else torch.Generator().manual_seed(seed)


def _validate_temperature(temperature: float) -> float:
    if not 0 <= temperature < math.inf:
        raise ValueError(f"temperature must be finite and at least 0, not {temperature}")
    return temperature
