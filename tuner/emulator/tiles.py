"""Operations on values in registers: loops, creation, shape, mathematics and hints."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from tuner.emulator.errors import EmulationError
from tuner.emulator.source import emulates
from tuner.emulator.tensor import NUMPY_TYPES, Array, Tensor, array, elementwise, promote
from tuner.kernels.common.language import Layout, gl, tl

emulates(tl.static_range, gl.static_range)(range)
emulates(tl.constexpr)(lambda value: value)
emulates(tl.minimum, gl.minimum)(elementwise(np.fmin))
emulates(tl.maximum, gl.maximum)(elementwise(np.fmax))
emulates(tl.reshape, gl.reshape)(Tensor.reshape)
emulates(tl.permute, gl.permute)(Tensor.permute)


@emulates(range, tl.range)
def run_time_range(*bounds: Any, **pipelining: Any) -> Iterator[Tensor]:
    counter = np.result_type(*map(array, bounds)).type
    return (Tensor(counter(i)) for i in range(*bounds))


@emulates(tl.static_assert, gl.static_assert)
def static_assert(condition: bool, message: str = "") -> None:
    if not condition:
        raise EmulationError(f"a static assertion fails {message}")


@emulates(tl.arange, gl.arange)
def arange(start: int, end: int, layout: Layout = None) -> Tensor:
    return Tensor(np.arange(start, end, dtype=np.int32), layout)


@emulates(tl.full, gl.full)
def full(shape: tuple[int, ...], value: Any, dtype: Any, layout: Layout = None) -> Tensor:
    return Tensor(np.full(shape, array(value), NUMPY_TYPES[dtype]), layout)


@emulates(gl.convert_layout)
def convert_layout(value: Tensor, layout: Layout, assert_trivial: bool = False) -> Tensor:
    return Tensor(value.data, layout)


@emulates(tl.expand_dims, gl.expand_dims)
def expand_dims(value: Tensor, axis: int) -> Tensor:
    return Tensor(np.expand_dims(value.data, axis), getattr(value.layout, "parent", None))


@emulates(tl.split, gl.split)
def split(pairs: Tensor) -> tuple[Tensor, Tensor]:
    first, second = np.moveaxis(pairs.data, -1, 0)
    return Tensor(first), Tensor(second)


@emulates(tl.join, gl.join)
def join(first: Tensor, second: Tensor) -> Tensor:
    return Tensor(np.stack(np.broadcast_arrays(first.data, second.data), axis=-1))


@emulates(tl.where, gl.where)
def where(condition: Any, a: Any, b: Any) -> Tensor:
    return Tensor(np.where(array(condition), *promote(a, b)), getattr(condition, "layout", None))


@emulates(tl.sum, gl.sum)
def total(value: Tensor, axis: int | None = None, keep_dims: bool = False) -> Tensor:
    sums = value.data.sum(axis, value.data.dtype, keepdims=keep_dims)
    if keep_dims or axis is None or value.layout is None:
        return Tensor(sums, value.layout)
    return Tensor(sums, gl.SliceLayout(axis, value.layout))


def _unary(function: Callable[[Array], Array]) -> Callable[[Tensor], Tensor]:
    return lambda x: Tensor(function(x.data), x.layout)


emulates(tl.abs, gl.abs)(_unary(np.abs))
emulates(tl.exp, gl.exp)(_unary(np.exp))
emulates(tl.exp2, gl.exp2)(_unary(np.exp2))
emulates(tl.erf, gl.erf)(_unary(lambda x: torch.from_numpy(np.array(x)).erf().numpy()))


def _per_axis(amounts: int | tuple[int, ...]) -> Iterator[tuple[int, int]]:
    return enumerate(amounts if isinstance(amounts, tuple) else (amounts,))


@emulates(tl.multiple_of, gl.multiple_of)
def multiple_of(value: Tensor, divisors: int | tuple[int, ...]) -> Tensor:
    """The promise is about the first of each run of consecutive integers."""
    for axis, divisor in _per_axis(divisors):
        data = np.atleast_1d(array(value)).swapaxes(axis, 0)
        if (data[0] % divisor).any() or (data[1:][np.diff(data, axis=0) != 1] % divisor).any():
            raise EmulationError(f"a value is not the promised multiple of {divisor}")
    return value


@emulates(tl.max_contiguous, gl.max_contiguous)
def max_contiguous(value: Tensor, lengths: int | tuple[int, ...]) -> Tensor:
    for axis, length in _per_axis(lengths):
        runs = value.data.swapaxes(axis, -1).reshape(-1, min(length, value.shape[axis]))
        if (np.diff(runs) != 1).any():
            raise EmulationError(f"values are not in the promised runs of {length}")
    return value
