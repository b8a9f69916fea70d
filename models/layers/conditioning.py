"""Conditioning on support sets and labels through gate biases (Reed et al. 2018, section 3.1)."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

from pixelshot.models.layers.attention import AdditiveAttention
from pixelshot.models.layers.conv import Conv
from pixelshot.models.layers.encoders import GlobalEncoder, PatchEncoder
from pixelshot.models.layers.norm import normalise_features

KEY_SCALE = 1.5  # Reaches the nonlinear range of the tanh in equation 5 without saturating it.


class Context(NamedTuple):
    biases: Sequence[Tensor] = ()  # One per gate, [B,1,1,2P].
    memory: Sequence[Tensor] = ()  # Keys and values, each [B,N,P].


class Conditioner(nn.Module):
    """Computes biases for `gates` gates from f(s) and the label, and attention biases for `readers` gates.

    The encoder outputs are normalised, because they otherwise grow until every downstream tanh saturates.
    """

    def __init__(
        self,
        shape: tuple[int, int, int],
        *,
        shots: int,
        classes: int,
        planes: int,
        gates: int,
        readers: int,
        encoder_planes: int,
        embedding: int,
        pixelwise: bool = False,
    ) -> None:
        super().__init__()
        self.gates = gates
        if shots:
            self.encoder = GlobalEncoder(shape, shots, encoder_planes, embedding)
        if classes:
            self.labels = nn.Embedding(classes, embedding)
        if shots or classes:
            self.biases = Conv(embedding, gates * 2 * planes, bias=False, gain=0.1)
        self.readers = nn.ModuleList(Conv(planes, 2 * planes, bias=False) for _ in range(readers))
        if readers:
            self.patches = PatchEncoder(shape[0], shots, 2 * encoder_planes, planes, pixelwise)
            self.attention = AdditiveAttention(planes)

    def forward(self, support: Tensor | None, label: Tensor | None) -> Context:
        """Encode `support` [B,S,H,W,C] and `label` [B]."""
        codes, memory = [], []
        if support is not None:
            codes.append(normalise_features(self.encoder(support)))
            if self.readers:
                keys, values = self.patches(support)
                memory = [KEY_SCALE * normalise_features(keys), normalise_features(values)]
        if label is not None:
            codes.append(self.labels(label)[:, None, None])
        return Context(self.biases(sum(codes)).chunk(self.gates, dim=-1) if codes else (), memory)

    def compute_attention_biases(self, queries: Tensor, context: Context) -> list[Tensor]:
        """Map `queries` [B,h,w,P] to one bias [B,h,w,2P] per reader; empty if `context` has no memory."""
        if not context.memory:
            return []
        attended = self.attention(queries, *context.memory)
        return [reader(attended) for reader in self.readers]
