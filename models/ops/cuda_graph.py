"""CUDA graph capture and replay. A small model's kernels take longer to launch than to run."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor


class GraphedFunction:
    """Run `function` eagerly `warm_up_count` times, then capture it, and replay the graph from then on.

    A replay runs no Python code and overwrites the previous result. The arguments must keep their shapes.
    """

    def __init__(self, function: Callable[..., Any], device: torch.device, warm_up_count: int) -> None:
        self.function, self.warm_up_count, self.call_count = function, warm_up_count, 0
        self.stream, self.graph = _get_capture_stream(device), torch.cuda.CUDAGraph()

    def __call__(self, *arguments: Tensor | None) -> Any:
        self.call_count += 1
        if self.call_count <= self.warm_up_count:
            return self._warm_up(arguments)
        if self.call_count == self.warm_up_count + 1:
            self.inputs = [None if x is None else x.clone() for x in arguments]
            with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
                self.result = self.function(*self.inputs)
        buffers, values = ([x for x in tensors if x is not None] for tensors in (self.inputs, arguments))
        torch._foreach_copy_(buffers, values)
        self.graph.replay()
        return self.result

    def _warm_up(self, arguments: tuple[Tensor | None, ...]) -> Any:
        """Call `function` eagerly: a capture cannot record first-use kernel selection and allocation."""
        torch.cuda.synchronize(self.stream.device)
        with torch.cuda.stream(self.stream):
            result = self.function(*arguments)
        self.stream.synchronize()
        return result


@cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    """Return one stream per device, because cuBLAS keeps a workspace for every stream that it has used."""
    return torch.cuda.Stream(device)
