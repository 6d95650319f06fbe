"""A problem's result in float64, a piece at a time so that memory stays bounded."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import torch
from torch.nn import functional

from tuner.kernels.conv import Conv2d
from tuner.kernels.matmul import Matmul
from tuner.kernels.problem import TensorProblem

Tensors: TypeAlias = Mapping[str, torch.Tensor]
Index: TypeAlias = tuple[slice, ...]

PIECE_ELEMENTS = 2**25
ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "": lambda x: x,
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}


@dataclass(frozen=True)
class Piece:
    index: Index  # Where in the output it lies.
    values: torch.Tensor
    size: torch.Tensor  # What a partial sum reaches, which rounding errors are relative to.


def exact_pieces(problem: TensorProblem, tensors: Tensors) -> Iterator[Piece]:
    if isinstance(problem, Conv2d):
        factors, channel_axis = _conv_factors(problem, tensors), 1
    else:
        assert isinstance(problem, Matmul)
        factors, channel_axis = _matmul_factors(problem, tensors), 2
    for index, lhs, rhs in factors:
        shape = tensors["out"][index].shape
        sums = (lhs @ rhs).reshape(shape)
        # Signs are random, so partial sums stray from the total by about the products' 2-norm.
        size = (lhs.square() @ rhs.square()).reshape(shape).sqrt_() + sums.abs()
        if problem.bias:
            trailing = [1] * (len(shape) - 1 - channel_axis)
            bias = tensors["bias"][index[channel_axis]].double().view(-1, *trailing)
            sums, size = sums + bias, size + bias.abs()
        yield Piece(index, ACTIVATIONS[problem.act](sums), size)


Factors: TypeAlias = Iterator[tuple[Index, torch.Tensor, torch.Tensor]]


def _matmul_factors(problem: Matmul, tensors: Tensors) -> Factors:
    columns = min(problem.n, _how_many(max(problem.k, 4096)))
    rows = min(problem.m, _how_many(max(problem.k, columns)))
    batches = _how_many(max(rows * problem.k, problem.k * columns, rows * columns))
    for batch, row, column in itertools.product(
        _runs(problem.batch, batches), _runs(problem.m, rows), _runs(problem.n, columns)
    ):
        lhs, rhs = tensors["a"][batch, row].double(), tensors["b"][batch, :, column].double()
        if "scale_a" in tensors:
            lhs *= tensors["scale_a"].expand(problem.m)[row, None]
            rhs *= tensors["scale_b"].expand(problem.n)[column]
        yield (batch, row, column), lhs, rhs


def _conv_factors(problem: Conv2d, tensors: Tensors) -> Factors:
    """Filters times unfolded patches, which involves no convolution library."""
    filters = tensors["weight"].double().reshape(problem.groups, -1, problem.depth)
    (stride, _), (pad_h, pad_w), (dilation, _) = problem.stride, problem.pad, problem.dilation
    patches_per_row = problem.groups * problem.depth * problem.q
    per_row = max(patches_per_row, problem.k * problem.q, problem.c * problem.w * stride)
    rows = min(problem.p, _how_many(per_row))
    for images, row in itertools.product(
        _runs(problem.n, _how_many(max(rows * per_row, filters.numel()))), _runs(problem.p, rows)
    ):
        top = row.start * stride - pad_h
        height = (row.stop - row.start - 1) * stride + dilation * (problem.r - 1) + 1
        inside = tensors["x"][images, :, max(top, 0) : max(top + height, 0)].double()
        above = min(max(-top, 0), height)
        padded = functional.pad(inside, (pad_w, pad_w, above, height - above - inside.shape[2]))
        patches = functional.unfold(
            padded, (problem.r, problem.s), dilation=problem.dilation, stride=problem.stride
        )
        yield (images, slice(None), row), filters, torch.unflatten(patches, 1, (problem.groups, -1))


def _how_many(elements_each: int) -> int:
    return max(1, PIECE_ELEMENTS // elements_each)


def _runs(size: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]
