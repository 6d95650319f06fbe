"""Matrix instructions. Products are exact and sums are in fp32."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tuner.emulator.errors import EmulationError
from tuner.emulator.program import running
from tuner.emulator.shared import Access, Shared
from tuner.emulator.source import emulates
from tuner.emulator.tensor import Array, Elements, Tensor
from tuner.kernels.common.language import gl, hopper, tl

WGMMA = Access("a wgmma", writes=False, async_proxy=True)
TF32_BITS = np.uint32(0xFFFFE000)


class Accumulator:
    """Sums that a wgmma may still be writing. Only a wait that covers it gives them back."""

    def __init__(self, sums: Tensor, event: int) -> None:
        self.sums, self.event = sums, event
        self.type, self.shape, self.dtype = sums.type, sums.shape, sums.dtype

    def __getattr__(self, name: str) -> Any:
        raise EmulationError("an accumulator is read while its wgmma is in flight")


def _widen(operand: Array, precision: str | None) -> Array:
    if operand.dtype == np.float32 and precision != "ieee":
        return (operand.view(np.uint32) & TF32_BITS).view(np.float32)
    return operand.astype(np.float32, copy=False)


@emulates(tl.dot, hopper.mma_v2)
def dot(
    a: Elements,
    b: Elements,
    acc: Tensor | None = None,
    input_precision: str | None = None,
) -> Tensor:
    sums = _widen(a.data, input_precision) @ _widen(b.data, input_precision)
    if acc is None:
        return Tensor(sums)
    if acc.shape != sums.shape:
        raise EmulationError(f"a product of {sums.shape} is added to sums of {acc.shape}")
    sums += acc.data
    return Tensor(sums, acc.layout)


@emulates(gl.dot_fma)
def dot_fma(a: Tensor, b: Tensor, acc: Tensor) -> Tensor:
    return dot(a, b, acc, "ieee")


@emulates(hopper.warpgroup_mma)
def warpgroup_mma(
    a: Tensor | Shared,
    b: Shared,
    acc: Tensor | Accumulator,
    *,
    use_acc: Any = True,
    is_async: bool = False,
) -> Any:
    event = sum(operand.begin(WGMMA) for operand in (a, b) if isinstance(operand, Shared))
    running().wgmmas.append(event)
    before = acc.sums if isinstance(acc, Accumulator) else acc
    sums = Tensor(dot(a, b, before if use_acc else None).data, before.layout)
    result = Accumulator(sums, event)
    return result if is_async else warpgroup_mma_wait(0, [result])


@emulates(hopper.warpgroup_mma_wait)
def warpgroup_mma_wait(num_outstanding: int, deps: Sequence[Any]) -> Any:
    partition = running()
    partition.retire(partition.wgmmas, num_outstanding)
    finished = partition.knows.finished
    results = [
        x.sums if isinstance(x, Accumulator) and not x.event & ~finished else x for x in deps
    ]
    return results[0] if len(results) == 1 else tuple(results)
