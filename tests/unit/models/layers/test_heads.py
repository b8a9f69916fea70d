"""Expressiveness and numerical precision of the output heads."""

import torch

from pixelshot.models import build
from pixelshot.models.layers.heads import CategoricalHead, MixtureHead, get_bin_centres


def test_cosine_basis_has_full_rank():
    assert torch.linalg.matrix_rank(build("conditional", levels=256, layers=2).head.cosines.double()) == 256


def test_categorical_head_preserves_sharp_peak_in_bfloat16():
    head = CategoricalHead(features=4, channels=1, levels=256)
    peak = -4 * (torch.arange(256.0) - 200).abs()
    head.logits[0].bias.data = torch.linalg.solve(head.cosines.T, peak)
    with torch.autocast("cpu", torch.bfloat16):
        log_probs = head(torch.zeros(1, 2, 2, 4, dtype=torch.bfloat16), torch.zeros(1, 2, 2, 1), 0)
    torch.testing.assert_close(log_probs[0, 0, 0].exp(), peak.softmax(0), atol=1e-3, rtol=0)


def test_narrow_mixture_component_copies_anchor():
    head = MixtureHead(features=1, channels=3, levels=256, anchors=1)
    with torch.no_grad():
        head.components.bias[4:7] = 10
    images = torch.arange(256).byte().view(256, 1, 1, 1).expand(-1, 3, 1, 1)
    pixels = get_bin_centres(256, torch.zeros(()))[images.movedim(1, -1).long()]
    features = torch.cat([torch.zeros(256, 1, 1, 1), pixels.bfloat16().float()], dim=-1)
    assert head.score_observed(features, pixels, images).min() > -1e-6
