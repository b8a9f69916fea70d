"""Models for tests, at their default sizes unless those have millions of parameters."""

import torch

from pixelshot.models import build, checks

MULTISCALE = {"layers": 4, "upscaler_layers": 4, "planes": 12, "head_planes": 32, "encoder_planes": 8}
REDUCED_SETTINGS = {
    "multiscale": MULTISCALE,
    "attention-multiscale": MULTISCALE,
    "context": {"layers": 4, "planes": 8, "encoder_layers": 1},
    "convdraw": {"planes": 8, "draw_steps": 3, "kernel": 3, "importance_samples": 3},
    "vma": {"planes": 8, "embedding": 32, "latents": 8, "importance_samples": 3},
}
# The exhaustive checks run many float64 passes, so `build_random_model` also shrinks the paper's PixelCNNs.
PIXELCNN = {"layers": 5, "planes": 8, "encoder_planes": 8}
RANDOM_MODEL_SETTINGS = {
    **dict.fromkeys(["gated", "conditional", "attention", "meta", "attention-meta"], PIXELCNN),
    "dense": {"layers": 7, "planes": 8},
}
# Settings that select other code paths, and therefore also run the shared tests.
VARIANTS = {
    "dense-attention": ("attention", {"dense_block": 2, "layers": 6, "planes": 8}),
    "pixelwise": ("attention", {"pixelwise": True, "layers": 4, "planes": 8}),
    "dense-meta": ("meta", {"dense_block": 2, "layers": 4, "planes": 8}),
    "context-fine": ("context", {"layers": 3, "planes": 8, "key_stride": 1, "averaged": False, "heads": 1}),
    "context-no-attention": ("context", {"layers": 3, "planes": 8, "attention_layers": 0}),
    "context-unconditional": ("context", {"layers": 3, "planes": 8, "shots": 0}),
    "maml": ("attention-meta", {"inner_loss": "likelihood", "inner_steps": 2, "layers": 4, "planes": 8}),
}


def build_small_model(name, shape=(1, 6, 5), levels=2, **settings):
    name, defaults = VARIANTS.get(name, (name, REDUCED_SETTINGS.get(name, {})))
    torch.manual_seed(0)
    return build(name, shape=shape, levels=levels, **defaults | settings)


def build_random_model(name, *arguments, **settings):
    settings = RANDOM_MODEL_SETTINGS.get(name, {}) | settings
    return checks.randomise_weights(build_small_model(name, *arguments, **settings))
