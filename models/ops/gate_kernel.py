"""The gate and its first two derivatives on a CPU, each fused into one pass.

Half of a pixel's channels is too few elements for torch's vectorised loops, and autograd would need about
twenty passes for a second derivative. a and b are the sigmoids of the two halves; the gate is (2a - 1)b.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from numba.extending import overload
from torch import Tensor
from torch.autograd.function import once_differentiable

from pixelshot.models.ops.kernels import ONE, Array, compile_kernel, run_in_threads

TWO = np.float32(2)
VECTOR_WIDTH = 32

compile_inline = numba.njit(forceinline=True)


class Gate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        sigmoids = x.sigmoid()
        ctx.save_for_backward(x, sigmoids)
        y = x.new_empty(*x.shape[:-1], x.shape[-1] // 2)
        _run_over_pixels(_compute_gate, sigmoids, y)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return GateGradient.apply(*ctx.saved_tensors, grad)


class GateGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, sigmoids: Tensor, grad: Tensor) -> Tensor:
        ctx.save_for_backward(sigmoids, grad)
        dx = x.new_empty(x.shape)
        _run_over_pixels(_compute_gradient, sigmoids, grad, dx)
        return dx

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor, None, Tensor]:
        sigmoids, grad = ctx.saved_tensors
        dx, dgrad = outer.new_empty(outer.shape), grad.new_empty(grad.shape)
        _run_over_pixels(_compute_second_gradient, sigmoids, grad, outer, dx, dgrad)
        return dx, None, dgrad


def _run_over_pixels(kernel: Callable[..., None], sigmoids: Tensor, *others: Tensor) -> None:
    """Call `loop` on arrays [pixels,halves,P]. NumPy has no bfloat16, so that dtype is passed as uint16."""
    shape = sigmoids.shape[:-1].numel(), -1, sigmoids.shape[-1] // 2
    flat = (x.detach().contiguous().view(shape) for x in (sigmoids, *others))
    arrays = [(x.view(torch.uint16) if x.dtype == torch.bfloat16 else x).numpy() for x in flat]
    run_in_threads(
        lambda row_slice: kernel(*(x[row_slice] for x in arrays)), shape[0], element_count=sigmoids.numel()
    )


def _decode_float(stored: Any) -> Any:
    """Stub: Numba compiles this function and `_encode_float` from the overloads below."""


def _encode_float(value: Any, like: Array) -> Any: ...


@overload(_decode_float)
def _overload_decode_float(stored):  # type: ignore[no-untyped-def]
    if stored == numba.uint16:
        return lambda stored: np.uint32(np.uint32(stored) << 16).view(np.float32)
    return lambda stored: stored


@overload(_encode_float)
def _overload_encode_float(value, like):  # type: ignore[no-untyped-def]
    if like.dtype == numba.uint16:
        return lambda value, like: np.uint16((np.float32(value).view(np.uint32) + 0x8000) >> 16)
    return lambda value, like: value


@compile_kernel
def _compute_gate(sigmoids: Array, y: Array) -> None:
    for n in range(len(y)):
        for i in range(_get_loop_length(y, n)):
            a, b = _load_halves(sigmoids, n, i)
            y[n, 0, i] = _encode_float((TWO * a - ONE) * b, y)


# One loop per output: the compiler does not vectorise two stores that might alias.
@compile_kernel
def _compute_gradient(sigmoids: Array, grad: Array, dx: Array) -> None:
    for n in range(len(grad)):
        for i in range(_get_loop_length(grad, n)):
            a, b = _load_halves(sigmoids, n, i)
            dx[n, 0, i] = _encode_float(_decode_float(grad[n, 0, i]) * TWO * a * (ONE - a) * b, dx)
        for i in range(_get_loop_length(grad, n)):
            a, b = _load_halves(sigmoids, n, i)
            dx[n, 1, i] = _encode_float(_decode_float(grad[n, 0, i]) * (TWO * a - ONE) * b * (ONE - b), dx)


@compile_kernel
def _compute_second_gradient(sigmoids: Array, grad: Array, outer: Array, dx: Array, dgrad: Array) -> None:
    for n in range(len(grad)):
        for i in range(_get_loop_length(grad, n)):
            dx[n, 0, i] = _encode_float(_compute_hessian_product(sigmoids, grad, outer, n, i)[0], dx)
        for i in range(_get_loop_length(grad, n)):
            dx[n, 1, i] = _encode_float(_compute_hessian_product(sigmoids, grad, outer, n, i)[1], dx)
        for i in range(_get_loop_length(grad, n)):
            dgrad[n, 0, i] = _encode_float(_compute_hessian_product(sigmoids, grad, outer, n, i)[2], dx)


@compile_inline
def _compute_hessian_product(
    sigmoids: Array, grad: Array, outer: Array, n: int, i: int
) -> tuple[Any, Any, Any]:
    """Return the gradient of `outer . dx` with respect to each half of the input, and to `grad`."""
    (a, b), (u, v), g = _load_halves(sigmoids, n, i), _load_halves(outer, n, i), _decode_float(grad[n, 0, i])
    tanh, slope_a, slope_b = TWO * a - ONE, TWO * a * (ONE - a), b * (ONE - b)
    u, v = u * slope_a, v * slope_b
    return g * (v * slope_a - u * tanh * b), g * (u * slope_b + v * tanh * (ONE - TWO * b)), u * b + v * tanh


@compile_inline
def _get_loop_length(x: Array, n: int) -> int:
    """Round up to full vectors if the array has space. Later iterations overwrite the overrun."""
    padded_length = -(-x.shape[2] // VECTOR_WIDTH) * VECTOR_WIDTH
    return padded_length if padded_length <= (len(x) - n) * x.shape[2] else x.shape[2]


@compile_inline
def _load_halves(x: Array, n: int, i: int) -> tuple[Any, Any]:
    return _decode_float(x[n, 0, i]), _decode_float(x[n, 1, i])
