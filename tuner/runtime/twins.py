"""Torch's own way to run each operation: the rival in a sweep, and the fallback in dispatch."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tuner.kernels import notation
from tuner.kernels.conv import Conv2d
from tuner.kernels.dtypes import FP8
from tuner.kernels.errors import BadInput
from tuner.kernels.matmul import Matmul
from tuner.kernels.problem import TensorProblem

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": functools.partial(F.gelu, approximate="tanh"),
    "silu": F.silu,
}
PLAIN_TYPES = frozenset({Tensor, torch.nn.Parameter})  # A subclass has its own idea of a matmul.


def twin(problem: TensorProblem, tensors: Mapping[str, Tensor]) -> Callable[[], Tensor]:
    """Torch's call on tensors laid out as `problem.operands()`. Run it under `torch_settings`.

    It returns a new tensor, with no batch axis for a batch of one, and leaves `out` alone.
    """
    bias, act = tensors.get("bias"), problem.act or None
    if isinstance(problem, Conv2d):
        geometry = problem.stride, problem.pad, problem.dilation, problem.groups
        return functools.partial(conv2d, tensors["x"], tensors["weight"], bias, *geometry, act)
    assert isinstance(problem, Matmul)
    a, b = (tensors[x][0] if problem.batch == 1 else tensors[x] for x in "ab")
    if problem.dtype in FP8:
        scale_a, scale_b = tensors["scale_a"][:, None], tensors["scale_b"][None, :]
        return functools.partial(scaled_mm, a, b, scale_a, scale_b, bias, tensors["out"].dtype)
    if problem.broadcast == "b":  # Torch then folds the batch into the rows where it can.
        b = b[0]
    if b.dim() == 2:
        return functools.partial(linear, a, b.T, bias, act)
    return functools.partial(matmul, a, b, bias, act)


@contextlib.contextmanager
def torch_settings(problem: TensorProblem) -> Iterator[None]:
    """tf32 as the problem says, and cuDNN free to search for its best kernel."""
    precision = "tf32" if problem.dtype == "tf32" else "ieee"
    cudnn: Any = torch.backends.cudnn
    wanted = [
        (cudnn.conv, "fp32_precision", precision),
        (cudnn, "benchmark", True),
    ]
    with contextlib.ExitStack() as restore:
        # Inductor reads the older setting too, and raises unless the two agree.
        matmul = torch.backends.cuda.matmul
        restore.callback(setattr, matmul, "fp32_precision", matmul.fp32_precision)
        restore.callback(setattr, matmul, "allow_tf32", matmul.fp32_precision == "tf32")
        matmul.allow_tf32 = precision == "tf32"
        for owner, name, value in wanted:
            restore.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


def activate(y: Tensor, activation: str | None) -> Tensor:
    if activation is None:
        return y
    if activation not in ACTIVATIONS:
        notation.expect("activation", activation, ACTIVATIONS, BadInput)
    return ACTIVATIONS[activation](y)


def matmul(a: Tensor, b: Tensor, bias: Tensor | None, activation: str | None) -> Tensor:
    if bias is None:
        return activate(torch.matmul(a, b), activation)
    if b.dim() == 2 and bias.shape == b.shape[1:]:
        plain = a.dim() == 2 and activation is None
        return torch.addmm(bias, a, b) if plain else linear(a, b.T, bias, activation)
    return activate(torch.matmul(a, b).add_(bias), activation)  # The product sets shape and dtype.


def matmul_out(
    a: Tensor, b: Tensor, out: Tensor, bias: Tensor | None, activation: str | None
) -> Tensor:
    if bias is None and activation is None:
        return torch.matmul(a, b, out=out)
    return deliver(matmul(a, b, bias, activation), out)


def deliver(y: Tensor, out: Tensor) -> Tensor:
    """Copy a result into `out` by torch's rules, which resize it and refuse gradients."""
    if out.dtype != y.dtype:
        raise RuntimeError(f"Expected out tensor to have dtype {y.dtype}, but got {out.dtype}")
    return torch.mul(y, 1, out=out)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None) -> Tensor:
    # cuBLASLt's fused gelu is the tanh form.
    if activation in ("relu", "gelu_tanh") and bias is not None and _may_fuse(x, weight, bias):
        matrix = weight.dim() == 2 and bias.shape == weight.shape[:1]
        if matrix and x.dim() >= 2 and (x.dim() == 2 or x.is_contiguous()):
            rows, gelu = x.flatten(0, -2), activation != "relu"
            y = torch._addmm_activation(bias, rows, weight.T, use_gelu=gelu)
            return y.view(*x.shape[:-1], len(bias))
    return activate(F.linear(x, weight, bias), activation)


def scaled_mm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None,
    out_dtype: torch.dtype | None,
) -> Tensor:
    return torch._scaled_mm(
        a, b, scale_a, scale_b, bias=bias, out_dtype=out_dtype, use_fast_accum=False
    )


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    activation: str | None,
) -> Tensor:
    return activate(F.conv2d(x, weight, bias, stride, padding, dilation, groups), activation)


def _may_fuse(*tensors: Tensor) -> bool:
    """The fused form has no gradient and no autocast rule, and Inductor fuses for itself."""
    if torch.compiler.is_compiling() or torch.is_autocast_enabled():
        return False
    learning = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    return not learning and all(type(x) in PLAIN_TYPES and x.is_cuda for x in tensors)
