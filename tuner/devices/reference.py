"""Whether a kernel is right: its output, element by element, against float64."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from tuner.devices.buffers import POISON, random_buffers
from tuner.devices.exact import Index, Tensors, exact_pieces
from tuner.devices.rejection import WrongResult
from tuner.kernels.dtypes import DTYPES, FP8
from tuner.kernels.problem import TensorProblem

KEPT_ELEMENTS = 2**28  # The reference of a larger output is worked out again for each check.
ABSOLUTE_ERROR = 1e-5  # Covers approximate activations (3e-6) and fp16's subnormals.
STEEPEST_SLOPE = 1.2  # Of any activation.


def summation_error(problem: TensorProblem) -> float:
    """What a right kernel's sum may be off by, relative to the size of its partial sums.

    Tensor cores truncate, so fp32 errors add up with the depth and not with its root. The constant
    is for short sums and the epilogue. tf32 cuts both operands to 10 bits, up to 2^-9 of a product;
    Hopper aligns each run of 128 fp8 products to 13 bits, which loses less than that.
    """
    shortened = problem.dtype in ("tf32", *FP8)
    return (problem.depth + 256) * 2**-24 + (2**-8 if shortened else 0)


@dataclass(frozen=True)
class Expected:
    index: Index
    values: torch.Tensor
    tolerance: torch.Tensor


class Reference:
    """Seeded operands of a problem on the CPU or a GPU, to try any number of kernels on."""

    def __init__(
        self, problem: TensorProblem, device: torch.device | str = "cpu", seed: int = 0
    ) -> None:
        self.problem = problem
        self.buffers = random_buffers(problem, device, seed)
        self.tensors = {name: buffer.tensor for name, buffer in self.buffers.items()}
        self._originals = {x: self.buffers[x].memory.clone() for x in self.buffers if x != "out"}
        keep = self.tensors["out"].numel() <= KEPT_ELEMENTS
        self._kept = list(self._expected()) if keep else None

    def verify(self, run: Callable[[Tensors], object]) -> None:
        """Call `run` with the operands by name. Raises `WrongResult` unless it just fills `out`."""
        self.buffers["out"].memory.fill_(POISON)
        run(self.tensors)
        self._check_inputs()
        if not self.buffers["out"].guards_are_intact():
            raise WrongResult("it wrote outside its output")
        for expected in self._kept or self._expected():
            _compare(self.tensors["out"][expected.index], expected)

    def verify_twice(self, run: Callable[[Tensors], object]) -> None:
        """A second call shows races, and state that the first one left behind."""
        self.verify(run)
        out = self.buffers["out"].memory
        first = out.clone()
        out.fill_(POISON)
        run(self.tensors)
        self._check_inputs()
        if not torch.equal(first, out):
            raise WrongResult("a second call gave different bits")

    def _check_inputs(self) -> None:
        memories = {name: self.buffers[name].memory for name in self._originals}
        changed = [x for x in memories if not torch.equal(memories[x], self._originals[x])]
        for name in changed:
            memories[name].copy_(self._originals[name])
        if changed:
            raise WrongResult(f"it changed its input {', '.join(changed)}")

    def _expected(self) -> Iterator[Expected]:
        rounding = DTYPES[self.buffers["out"].view.dtype].epsilon
        summing = STEEPEST_SLOPE * summation_error(self.problem)
        for piece in exact_pieces(self.problem, self.tensors):
            tolerance = rounding * piece.values.abs() + summing * piece.size + ABSOLUTE_ERROR
            yield Expected(piece.index, piece.values.float(), tolerance.float())


def _compare(found: torch.Tensor, expected: Expected) -> None:
    right = (found - expected.values).abs_() <= expected.tolerance  # False for NaN.
    if right.all():
        return
    first = tuple(int(i) for i in torch.unravel_index(right.byte().argmin().cpu(), right.shape))
    starts = [run.start or 0 for run in expected.index] + [0] * (len(first) - len(expected.index))
    where = [start + i for start, i in zip(starts, first, strict=True)]
    raise WrongResult(
        f"out{where} is {float(found[first]):.6g}, not {float(expected.values[first]):.6g} "
        f"± {float(expected.tolerance[first]):.2g}; "
        f"{1 - float(right.float().mean()):.1%} of the elements compared are wrong"
    )
