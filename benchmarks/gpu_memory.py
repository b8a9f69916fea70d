"""Estimate the peak GPU memory of the `paper` profile's `flip` models on the meta device.

The meta device has no mixed precision, so the estimate is for float32. It excludes library workspaces.
"""

import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from pixelshot.models import Episodes, build
from pixelshot.pipeline.config.loader import load_params

from timing import print_table

SHAPE = (3, 48, 48)


class PeakMemoryTracker(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.live_storages: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        self.bytes = 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **kwargs or {})
        self.live_storages.update(
            x.untyped_storage() for x in tree_leaves(result) if isinstance(x, torch.Tensor)
        )
        self.bytes = max(self.bytes, sum(storage.nbytes() for storage in self.live_storages))
        return result


def iterate_rows() -> Iterator[list[object]]:
    flip = load_params(Path(__file__).parents[1] / "profiles/paper/params.yaml").sweep.experiments["flip"]
    for variant in flip.iterate_variants():
        batch_size = flip.get_training_config(variant.alias).batch_size
        with torch.device("meta"), PeakMemoryTracker() as peak:
            model = build(variant.model, shape=SHAPE, levels=256, shots=1, **variant.architecture)
            pixels = torch.empty(batch_size, 2, *SHAPE, dtype=torch.uint8)
            model.loss(Episodes(pixels[:, 0], pixels[:, 1:])).backward()
        yield [variant.alias, batch_size, f"{peak.bytes / 1e9:.1f} GB"]


if __name__ == "__main__":
    print_table("Flipping at 48x48", ["Model", "Batch", "Peak tensor memory in float32"], iterate_rows())
