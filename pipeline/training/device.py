"""Selection of the training device and precision."""

import platform
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Self

import torch

from pixelshot.pipeline.training.settings import Precision


@dataclass(frozen=True)
class DeviceConfig:
    device: torch.device
    bfloat16: bool

    @classmethod
    def detect(cls, precision: Precision = "auto", use_gpu: bool = True) -> Self:
        """Select CUDA if available. `auto` selects bfloat16 only if native: emulating it is slower."""
        if use_gpu and torch.cuda.is_available():
            device, has_bfloat16 = "cuda", torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            device, has_bfloat16 = "cpu", bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        return cls(torch.device(device), has_bfloat16 if precision == "auto" else precision == "bfloat16")

    def autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16)

    def describe(self) -> dict[str, str]:
        is_gpu = self.device.type == "cuda"
        return {
            "device": torch.cuda.get_device_name() if is_gpu else torch.cpu.get_capabilities()["cpu_name"],
            "threads": str(torch.get_num_threads()),
            "precision": "bfloat16" if self.bfloat16 else "float32",
            "torch": str(torch.__version__),
            "python": platform.python_version(),
        }
