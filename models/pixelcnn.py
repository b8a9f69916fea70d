"""Gated, Dense, Conditional and Attention PixelCNN: one network, with two trunks and three conditionings."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn

from pixelshot.models.base import Episodes, require_at_least
from pixelshot.models.layers.attention import compute_attention_weights
from pixelshot.models.layers.conditioning import Conditioner, Context
from pixelshot.models.layers.conv import Cache, Conv, select_rows, shift_down, shift_right
from pixelshot.models.layers.heads import CategoricalHead
from pixelshot.models.layers.trunks import DenseTrunk, GatedTrunk
from pixelshot.models.ops.concat import concat_channels
from pixelshot.models.sampling import RasterModel


class PositionEmbedding(nn.Module):
    """The sum of a learned row embedding and a learned column embedding: [1,h,W,planes]."""

    def __init__(self, height: int, width: int, planes: int) -> None:
        super().__init__()
        self.rows = nn.Parameter(0.5 * torch.randn(1, height, 1, planes))
        self.columns = nn.Parameter(0.5 * torch.randn(1, 1, width, planes))

    def forward(self, cache: Cache | None) -> Tensor:
        return select_rows(self.rows, cache) + self.columns


class PixelCNN(RasterModel):
    """A gated PixelCNN in which every layer is biased by f(s), an encoding of the support set.

    With `attention`, the middle layer's features query the support patches (equations 2 to 7), and the result
    also biases the later layers. With `dense_block`, the trunk consists of dense blocks of that many layers.
    The defaults are the sizes of Reed et al. (2018) for Omniglot. The paper omits the trunk's kernel sizes
    and the encoders' widths; the defaults bring the total close to its 286K parameters.

    With `pixelwise`, which is not in the paper, every support pixel has a key and queries include a position
    embedding. This lets a small network learn to copy exact levels.
    """

    def __init__(
        self,
        shape: Sequence[int] = (1, 26, 26),
        levels: int = 2,
        shots: int = 4,
        classes: int = 0,
        attention: bool = False,
        layers: int = 12,
        planes: int = 24,
        head_planes: int = 32,
        encoder_planes: int = 32,
        embedding: int = 32,
        first_kernel: Literal[3, 5, 7] = 5,
        dense_block: int = 0,
        pixelwise: bool = False,
    ) -> None:
        super().__init__(shape, levels, range(shots, shots + 1), classes)
        require_at_least(2, layers=layers)
        require_at_least(
            1, planes=planes, head_planes=head_planes, encoder_planes=encoder_planes, embedding=embedding
        )
        require_at_least(int(attention), shots=shots)
        require_at_least(0, dense_block=dense_block)
        if pixelwise and not attention:
            raise ValueError("pixelwise=True requires attention=True")
        sizes = (self.shape[0], planes, layers, first_kernel)
        self.trunk = DenseTrunk(*sizes, dense_block) if dense_block else GatedTrunk(*sizes)
        self.reach = self.trunk.reach
        self.conditioner = Conditioner(
            self.shape,
            shots=shots,
            classes=classes,
            planes=planes,
            gates=2 * layers,
            readers=layers - self.trunk.middle if attention else 0,
            encoder_planes=encoder_planes,
            embedding=embedding,
            pixelwise=pixelwise,
        )
        self.position_embedding = PositionEmbedding(*self.shape[1:], planes) if pixelwise else None
        self.skips = Conv(layers * planes, head_planes)
        self.head = CategoricalHead(head_planes, self.shape[0], levels)

    def condition(self, support: Tensor | None, label: Tensor | None) -> Context:
        return self.conditioner(None if support is None else self.embed(support), label)

    def read_above(self, above: Tensor, context: Context, cache: Cache | None) -> list[Tensor]:
        links = self.trunk.read_above(above, context.biases, cache)
        return [*links, self.position_embedding(cache)] if self.position_embedding else links

    def read_left(self, left: Tensor, links: list[Tensor], context: Context, cache: Cache | None) -> Tensor:
        def attend(queries: Tensor) -> list[Tensor]:
            return self.conditioner.compute_attention_biases(
                queries + links[-1] if self.position_embedding else queries, context
            )

        return self.skips(concat_channels(*self.trunk.read_left(left, links, cache, attend)))

    def compute_middle_features(self, images: Tensor) -> Tensor:
        """Map uint8 `images` [B,C,H,W] to the middle layer's unconditioned output [B,H,W,planes]."""
        x = self.embed(images)
        links = self.trunk.read_above(shift_down(x), (), None, depth=self.trunk.middle)
        return self.trunk.read_left(shift_right(x), links, None, attend=lambda _: [])[-1]

    def compute_attention_maps(self, episodes: Episodes) -> Tensor | None:
        if not self.conditioner.readers or episodes.support is None:
            return None
        inputs: list[Tensor] = []
        with self.conditioner.attention.register_forward_pre_hook(
            lambda _, arguments: inputs.extend(arguments)
        ):
            self(episodes)
        queries, keys, _ = inputs
        weights = compute_attention_weights(
            queries.reshape(len(keys), -1, keys.shape[2]), keys, self.conditioner.attention.v
        )
        return self.conditioner.patches.map_to_pixels(weights.view(*queries.shape[:3], -1), *self.shape[1:])


gated = partial(PixelCNN, shape=(1, 28, 28), shots=0, layers=10, planes=23, first_kernel=7)
dense = partial(gated, layers=9, planes=15, dense_block=3)
conditional = partial(PixelCNN)
attention = partial(PixelCNN, attention=True)
