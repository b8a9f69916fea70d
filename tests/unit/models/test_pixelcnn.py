"""The PixelCNN architectures."""

import pytest
import torch
from small_models import build_small_model

from pixelshot.models import Episodes, build, checks

SUPPORT = torch.zeros(4, 1, 26, 26, dtype=torch.uint8)


def test_attention_parameter_count_is_close_to_paper():
    assert build("attention", shape=(1, 26, 26), levels=2, shots=4).parameter_count == pytest.approx(
        286_000, rel=0.03
    )


def test_reach_equals_receptive_field_radius():
    model = checks.randomise_weights(build("conditional", shape=(1, 8, 13), layers=3))
    checks.check_no_blind_spot(model)
    model.reach += 1
    with pytest.raises(checks.CheckError):
        checks.check_no_blind_spot(model)


@pytest.mark.parametrize("shape", [(1, 7, 10), (1, 10, 7), (1, 3, 3)])
def test_every_support_pixel_affects_patches(shape):
    model = checks.randomise_weights(build("attention", shape=shape, shots=2))
    support = torch.randn(1, 2, *shape[1:], 1, dtype=torch.float64, requires_grad=True)
    torch.cat(model.conditioner.patches(support)).sum().backward()
    assert support.grad.all()


def test_patch_keys_encode_position_and_support_index():
    keys, _ = build("attention").condition(SUPPORT[None], None).memory
    assert len(keys[0].unique(dim=0)) == 4 * 11 * 11


def test_pixelwise_attention_maps_to_source_pixels():
    patches = checks.randomise_weights(
        build_small_model("pixelwise", (1, 7, 10), shots=2)
    ).conditioner.patches
    blank = torch.zeros(1, 2, 7, 10, 1, dtype=torch.float64)
    impulse = blank.clone()
    impulse[0, 1, 2, 6] = 1
    changed = (patches(impulse)[0] != patches(blank)[0]).any(-1)
    assert patches.map_to_pixels(changed, 7, 10)[0].nonzero().tolist() == [
        [1, row, column] for row in (1, 2, 3) for column in (5, 6, 7)
    ]


def test_pixelwise_queries_encode_position():
    model = build_small_model("pixelwise", (1, 20, 20), shots=1, layers=2)
    blank = torch.zeros(1, 1, 20, 20, dtype=torch.uint8)
    maps = model.compute_attention_maps(Episodes(blank, blank[None]))
    assert len(maps.flatten(0, 2).unique(dim=0)) == 20 * 20


def test_pixelwise_requires_attention():
    with pytest.raises(ValueError, match="pixelwise=True requires attention=True"):
        build("conditional", pixelwise=True)


def test_dense_layer_inputs_cover_image_and_two_blocks():
    layers = build("dense", shape=(3, 8, 8), planes=10, layers=9, dense_block=3).trunk.layers
    inputs = [layer.horizontal.weight.shape[1] // layer.horizontal.kernel[1] for layer in layers]
    assert inputs == [3, 13, 23, 33, 43, 53, 33, 43, 53]


@pytest.mark.parametrize("name", ["attention", "attention-meta", "pixelwise"])
@pytest.mark.parametrize("shape", [(1, 26, 26), (3, 9, 12)])
def test_attention_maps_sum_to_one(name, shape):
    model = build_small_model(name, shape, shots=2, layers=2)
    maps = model.compute_attention_maps(checks.sample_random_episodes(model, 3))
    assert maps.shape == (3, *shape[1:], 2, *shape[1:])
    torch.testing.assert_close(maps.sum((3, 4, 5)), torch.ones(3, *shape[1:]))
