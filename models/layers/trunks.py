"""Stacks of gated layers, which differ only in how each layer's input is formed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import cast

from torch import Tensor, nn

from pixelshot.models.layers.conv import Cache, Conv, add_bias
from pixelshot.models.layers.gated import GatedLayer
from pixelshot.models.ops.concat import concat_channels


class Trunk(nn.Module, ABC):
    def __init__(self, inputs: Sequence[int], planes: int, first_kernel: int) -> None:
        """Build one layer per entry of `inputs`, which is that layer's input channel count."""
        super().__init__()
        radii = [first_kernel // 2] + [1] * (len(inputs) - 1)
        self.planes, self.middle, self.reach = planes, len(inputs) // 2, sum(radii)
        layers = (GatedLayer(width, planes, radius) for width, radius in zip(inputs, radii, strict=True))
        self.layers = cast(Sequence[GatedLayer], nn.ModuleList(layers))

    @abstractmethod
    def compute_vertical_input(self, image: Tensor, x: Tensor, outputs: list[Tensor]) -> Tensor:
        """Return the next layer's input from the shifted `image`, the last input `x` and `outputs`."""

    @abstractmethod
    def compute_horizontal_input(self, image: Tensor, x: Tensor, outputs: list[Tensor]) -> Tensor:
        """Return the next layer's input in the horizontal stack; see `compute_vertical_input`."""

    def read_above(
        self, above: Tensor, biases: Sequence[Tensor], cache: Cache | None, depth: int | None = None
    ) -> list[Tensor]:
        """Return each layer's link from the vertical to the horizontal stack. `biases` has two per layer."""
        x, links = above, []
        outputs: list[Tensor] = []
        for i, layer in enumerate(self.layers[:depth]):
            if outputs:
                x = self.compute_vertical_input(above, x, outputs)
            output, link = layer.read_above(x, biases[2 * i] if biases else None, cache)
            outputs.append(output)
            links.append(add_bias(link, biases[2 * i + 1]) if biases else link)
        return links

    def read_left(
        self, left: Tensor, links: list[Tensor], cache: Cache | None, attend: Callable[[Tensor], list[Tensor]]
    ) -> list[Tensor]:
        """Return each layer's output. `attend` maps the middle layer's features to later layers' biases."""
        x = left
        outputs: list[Tensor] = []
        attention_biases: list[Tensor] = []
        for i, (layer, link) in enumerate(zip(self.layers, links, strict=False)):
            if outputs:
                x = self.compute_horizontal_input(left, x, outputs)
            if i == self.middle:
                attention_biases = attend(x[..., -self.planes :])
            outputs.append(
                layer.read_left(
                    x, link + attention_biases[i - self.middle] if attention_biases else link, cache
                )
            )
        return outputs


class GatedTrunk(Trunk):
    """A sequential trunk, with residual connections in the horizontal stack."""

    def __init__(self, channels: int, planes: int, layers: int, first_kernel: int) -> None:
        super().__init__([channels] + [planes] * (layers - 1), planes, first_kernel)
        self.residuals = nn.ModuleList(Conv(planes, planes) for _ in range(layers - 2))

    def compute_vertical_input(self, image: Tensor, x: Tensor, outputs: list[Tensor]) -> Tensor:
        return outputs[-1]

    def compute_horizontal_input(self, image: Tensor, x: Tensor, outputs: list[Tensor]) -> Tensor:
        return outputs[0] if len(outputs) == 1 else x + self.residuals[len(outputs) - 2](outputs[-1])


class DenseTrunk(Trunk):
    """DensePixelCNN (Espinosa Zarlenga et al., section 2): both stacks consist of dense blocks.

    A layer's input is the image and the outputs of the earlier layers in its block and in the previous block.
    Each stack uses the shifted image, so these skip connections preserve causality.
    """

    def __init__(self, channels: int, planes: int, layers: int, first_kernel: int, block: int) -> None:
        self.block = block
        inputs = [channels + planes * (i - self._get_first_input_layer(i)) for i in range(layers)]
        super().__init__(inputs, planes, first_kernel)

    def compute_vertical_input(self, image: Tensor, x: Tensor, outputs: list[Tensor]) -> Tensor:
        first = self._get_first_input_layer(len(outputs))
        if first == self._get_first_input_layer(len(outputs) - 1):
            return concat_channels(x.to(outputs[0].dtype), outputs[-1])
        return concat_channels(image.to(outputs[0].dtype), *outputs[first:])

    def compute_horizontal_input(self, image: Tensor, x: Tensor, outputs: list[Tensor]) -> Tensor:
        return self.compute_vertical_input(image, x, outputs)

    def _get_first_input_layer(self, layer: int) -> int:
        return max(0, layer // self.block - 1) * self.block
