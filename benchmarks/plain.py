"""Reference implementation of the papers' equations: eager, float32, channels first.

Each function uses only the weights of a PixelShot model. The tests compare the models' outputs with this
implementation, and the benchmarks use it as their baseline.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from pixelshot.models import DensityModel, Episodes
from pixelshot.models.layers.conditioning import KEY_SCALE, Conditioner
from pixelshot.models.layers.conv import CausalConv, Conv
from pixelshot.models.layers.heads import CategoricalHead
from pixelshot.models.layers.trunks import DenseTrunk
from pixelshot.models.meta import MetaPixelCNN
from pixelshot.models.multiscale import MultiscalePixelCNN, Upscaler
from pixelshot.models.pixelcnn import PixelCNN

Tensors = tuple[Tensor, ...] | None
AdaptedWeights = dict[Tensor, Tensor]  # Maps a parameter to its value after the inner step.


def compute_log_prob(model: DensityModel, episodes: Episodes) -> Tensor:
    """Return each target image's log-probability in nats: [B]."""
    return {PixelCNN: score_pixelcnn, MetaPixelCNN: score_meta, MultiscalePixelCNN: score_multiscale}[
        type(model)
    ](model, episodes)


def score_pixelcnn(net: PixelCNN, episodes: Episodes, adapted: AdaptedWeights | None = None) -> Tensor:
    images, support, label = episodes
    biases, memory = compute_conditioning(
        net.conditioner, None if support is None else embed_pixels(net, support), label
    )
    outputs = run_trunk(net, embed_pixels(net, images), biases, memory, adapted)
    features = apply_conv(net.skips, torch.cat(outputs, dim=1), adapted)
    return score_pixels(net.head, features, embed_pixels(net, images), images, adapted).sum((1, 2))


def score_meta(model: MetaPixelCNN, episodes: Episodes) -> Tensor:
    """Run algorithm 1, one episode at a time."""
    net, scores = model.net, []
    for image, support in zip(episodes.images, episodes.support, strict=True):
        x = run_trunk(net, embed_pixels(net, support), None, None, None, depth=net.trunk.middle)[-1]
        first, _, second, _, third = model.g.convs
        inner = (
            apply_conv(third, F.silu(apply_conv(second, F.silu(apply_conv(first, x)))))
            .flatten(1)
            .norm(dim=1)
            .mean()
        )
        weights = list(net.trunk.parameters())
        gradients = torch.autograd.grad(inner, weights, create_graph=True, allow_unused=True)
        adapted = {
            w: w - model.inner_rate * g for w, g in zip(weights, gradients, strict=True) if g is not None
        }
        scores.append(
            score_pixelcnn(
                net, Episodes(image[None], support[None] if model.has_attention else None), adapted
            )
        )
    return torch.cat(scores)


def score_multiscale(model: MultiscalePixelCNN, episodes: Episodes) -> Tensor:
    """Score images whose sides are divisible by the largest stride."""
    images, support, label = episodes
    step = model.strides[0]
    total = score_pixelcnn(
        model.base, Episodes(images[..., ::step, ::step], support[..., ::step, ::step], label)
    )
    for upscaler, step in zip(model.upscalers, model.strides[1:], strict=True):
        context = compute_conditioning(
            upscaler.conditioner, embed_pixels(model, support[..., ::step, ::step]), label
        )
        groups = [images[..., i * step :: 2 * step, j * step :: 2 * step] for i in (0, 1) for j in (0, 1)]
        with_mask = [F.pad(embed_pixels(model, group), (0, 0, 0, 0, 0, 1), value=1) for group in groups]
        for group_index in (1, 2, 3):
            visible = torch.cat(
                [x if i < group_index else torch.zeros_like(x) for i, x in enumerate(with_mask)], dim=1
            )
            features = run_upscaler(upscaler, visible, *context)
            total = total + score_pixels(
                upscaler.head, features, embed_pixels(model, groups[group_index]), groups[group_index]
            ).sum((1, 2))
    return total


def run_trunk(
    net: PixelCNN,
    x: Tensor,
    biases: Tensors,
    memory: Tensors,
    adapted: AdaptedWeights | None,
    depth: int | None = None,
) -> list[Tensor]:
    stack = net.trunk
    v = above = F.pad(x, (0, 0, 1, 0))[:, :, :-1]
    h = left = F.pad(x, (1, 0))[..., :-1]
    vertical, horizontal = [], []
    for i, layer in enumerate(stack.layers[:depth]):
        if i and isinstance(stack, DenseTrunk):
            first = max(0, i // stack.block - 1) * stack.block
            v, h = torch.cat([above, *vertical[first:]], dim=1), torch.cat([left, *horizontal[first:]], dim=1)
        elif i:
            v = vertical[-1]
            h = horizontal[0] if i == 1 else h + apply_conv(stack.residuals[i - 2], horizontal[-1], adapted)
        v_gate, h_gate = apply_conv(layer.vertical, v, adapted), apply_conv(layer.horizontal, h, adapted)
        if biases:
            v_gate, h_gate = v_gate + biases[2 * i], h_gate + biases[2 * i + 1]
        if memory and i == stack.middle:
            attended = compute_attention(h[:, -stack.planes :], *memory, net.conditioner.attention.v)
        if memory and i >= stack.middle:
            h_gate = h_gate + apply_conv(net.conditioner.readers[i - stack.middle], attended)
        vertical.append(apply_gate(v_gate))
        horizontal.append(apply_gate(h_gate + apply_conv(layer.link, v_gate, adapted)))
    return horizontal


def run_upscaler(upscaler: Upscaler, visible: Tensor, biases: Tensors, memory: Tensors) -> Tensor:
    x, middle = apply_conv(upscaler.stem, visible), len(upscaler.convs) // 2
    for i, (layer, residual) in enumerate(zip(upscaler.convs, upscaler.residuals, strict=True)):
        y = apply_conv(layer, x) + biases[i]
        if memory and i == middle:
            attended = compute_attention(x, *memory, upscaler.conditioner.attention.v)
        if memory and i >= middle:
            y = y + apply_conv(upscaler.conditioner.readers[i - middle], attended)
        x = x + apply_conv(residual, apply_gate(y))
    return apply_conv(upscaler.penultimate, x)


def compute_conditioning(
    conditioner: Conditioner, support: Tensor | None, label: Tensor | None
) -> tuple[Tensors, Tensors]:
    """Return one bias per gate, and the keys and values. `support` is [B,S,C,H,W]."""
    codes, memory = [], None
    if label is not None:
        codes.append(conditioner.labels(label))
    if support is not None:
        count, shots, _, height, width = support.shape
        x = support.flatten(0, 1)
        for layer in conditioner.encoder.convs:
            x = F.max_pool2d(apply_conv(layer, x), 2, ceil_mode=True).relu()
        first, _, second = conditioner.encoder.join
        codes.append(
            normalise_features(
                apply_conv(second, apply_conv(first, x.reshape(count, -1, 1, 1)).relu()).flatten(1)
            )
        )
    if conditioner.readers:
        position_channels = (
            torch.linspace(-1, 1, height, device=support.device).view(1, 1, height, 1),
            torch.linspace(-1, 1, width, device=support.device).view(1, 1, 1, width),
            torch.eye(shots, device=support.device).view(shots, shots, 1, 1),
        )
        x = torch.cat(
            [support, *(m.to(support).expand(count, shots, -1, height, width) for m in position_channels)],
            dim=2,
        )
        x = F.pad(x.flatten(0, 1), (0, max(width % 2, 6 - width), 0, max(height % 2, 6 - height)))
        first, _, second = conditioner.patches.convs
        patches = apply_conv(second, apply_conv(first, x).relu()).permute(0, 2, 3, 1)
        keys, values = patches.reshape(count, -1, patches.shape[-1]).chunk(2, dim=-1)
        memory = KEY_SCALE * normalise_features(keys), normalise_features(values)
    biases = (
        apply_conv(conditioner.biases, sum(codes)[..., None, None]).chunk(conditioner.gates, 1)
        if codes
        else None
    )
    return biases, memory


def compute_attention(queries: Tensor, keys: Tensor, values: Tensor, v: Tensor) -> Tensor:
    """Apply equations 5 to 7 to `queries` [B,P,H,W], and `keys` and `values` [B,N,P]."""
    scores = torch.tanh(queries.flatten(2).mT.contiguous()[:, :, None] + keys[:, None]) @ v
    return (scores.softmax(-1) @ values).mT.reshape(queries.shape)


def score_pixels(
    layer: CategoricalHead, features: Tensor, x: Tensor, images: Tensor, adapted: AdaptedWeights | None = None
) -> Tensor:
    total = 0
    for channel, logits in enumerate(layer.logits):
        hidden = (
            features + apply_conv(layer.earlier[channel - 1], x[:, :channel], adapted)
            if channel
            else features
        )
        weight, bias = logits.weight, logits.bias
        if layer.cosines is not None:  # The equivalent softmax layer without the cosine basis.
            weight, bias = layer.cosines.T @ weight, bias @ layer.cosines
        scores = F.conv2d(hidden.relu(), weight[..., None, None], bias)
        total = total - F.cross_entropy(scores, images[:, channel].long(), reduction="none")
    return total


def apply_conv(layer: Conv, x: Tensor, adapted: AdaptedWeights | None = None) -> Tensor:
    weight, bias = ((adapted or {}).get(parameter, parameter) for parameter in (layer.weight, layer.bias))
    if isinstance(layer, CausalConv):
        x = F.pad(x, (layer.left, layer.right, layer.above, 0))
    weight = weight.unflatten(1, (*layer.kernel, -1)).permute(0, 3, 1, 2)
    weight = weight.clone(memory_format=torch.contiguous_format)
    return F.conv2d(x.contiguous(), weight, bias, layer.stride, layer.padding)


def apply_gate(x: Tensor) -> Tensor:
    a, b = x.chunk(2, dim=1)
    return torch.tanh(a / 2) * torch.sigmoid(b)


def embed_pixels(model: DensityModel, pixels: Tensor) -> Tensor:
    return pixels.to(next(model.parameters())) * (2 / (model.levels - 1)) - 1


def normalise_features(x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:])
