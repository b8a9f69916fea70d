"""The GPU code path, run on the meta device: it has no values, so any host synchronisation fails."""

from functools import partial

import pytest
import torch
from small_models import VARIANTS, build_random_model, build_small_model
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from pixelshot.models import CATALOG, AutoregressiveModel, checks, sampling
from pixelshot.models.base import SamplingInputs


class HostTensorGuard(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        assert not any(x.is_cpu and x.dim() for x in tensors), f"{operator} takes data from the host"
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize("name", [*CATALOG, *VARIANTS])
def test_training_and_sampling_do_not_synchronise_with_host(name):
    model = build_small_model(name, (3, 2, 3), 256, classes=2).to("meta")
    episodes, sampling_inputs = (
        checks.sample_random_episodes(model, 2),
        SamplingInputs(model.sample_uniform_noise(2, torch.Generator())),
    )
    with HostTensorGuard():
        model.loss(episodes).backward()
        if isinstance(model, AutoregressiveModel):
            with torch.no_grad():
                assert model.run_sampler(sampling_inputs, *episodes[1:]).shape == episodes.images.shape
    assert any(weight.grad is not None for weight in model.parameters())


def test_host_tensor_guard_detects_transfers():
    x = torch.zeros(2, device="meta")
    with HostTensorGuard(), pytest.raises(AssertionError, match="from the host"):
        x + torch.ones(2).to(x)
    with pytest.raises(RuntimeError, match="meta"):
        x.sum().item()


@pytest.mark.parametrize(("shape", "levels"), [((1, 4, 7), 2), ((3, 2, 4), 256)])
@pytest.mark.parametrize("name", ["pixelwise", "context"])
def test_row_resampling_matches_naive_sampler(name, shape, levels, monkeypatch):
    """Run the row loop of the GPU sampler without its CUDA graph."""

    def resample_row(sample_span, row_pixels, cache, speculative, *inputs):
        sampling._resample_to_fixed_point(partial(sample_span, cache.width), row_pixels, *inputs)

    monkeypatch.setattr(sampling, "_sample_left_to_right", resample_row)
    checks.check_sampler(build_random_model(name, shape, levels))


def test_fast_path_is_off_by_default_and_reaches_nested_modules():
    def get_flags(model):
        return {
            (type(module).__name__, module.use_fast_path)
            for module in model.modules()
            if hasattr(module, "use_fast_path")
        }

    model, names = build_small_model("attention-meta"), ("MetaPixelCNN", "PixelCNN", "AdditiveAttention")
    assert get_flags(model) == {(name, False) for name in names}
    assert get_flags(model.enable_fast_path()) == {(name, True) for name in names}
