"""Split-K: blocks write fp32 partial sums to scratch, and a second kernel adds them up.

The order of the additions is fixed, so every run gives the same bits. There are no counters or
locks, so the scratch needs no zeroing, and calls on other streams share nothing.
"""

from dataclasses import dataclass

from tuner.kernels.common.epilogue import Epilogue, epilogue_for, finish
from tuner.kernels.common.language import Tensor, await_inputs, jit, tl
from tuner.kernels.common.strided import Strided, load, store, strided
from tuner.kernels.errors import InvalidConfig
from tuner.kernels.integers import cdiv, next_power_of_two
from tuner.kernels.matmul import Matmul
from tuner.kernels.plan import Launch, Size
from tuner.kernels.target import Target
from tuner.kernels.view import Operands, View

SPLITS = range(1, 257)
MAX_SCRATCH_BYTES = 2**28


@dataclass(frozen=True)
class Spec:
    parts: int  # Rounded up to a power of two.
    width: int
    column_tiles: int
    early: bool


@jit
def sum_partials(
    partials: Strided, out: Strided, epilogue: Epilogue, rows: Tensor, spec: tl.constexpr
) -> None:
    line = tl.program_id(0) // spec.column_tiles
    batch, row = line // rows, line % rows
    column = tl.program_id(0) % spec.column_tiles * spec.width + tl.arange(0, spec.width)
    await_inputs(spec.early)
    part = tl.arange(0, spec.parts)[:, None]
    sums = tl.sum(load(partials, (part, batch, row, column[None, :])), 0)
    store(out, (batch, row, column), finish(sums, batch, row, column, epilogue))


def check_split(problem: Matmul, parts: int, steps: int) -> None:
    """Every part takes the same number of the `steps` along K, and none may be left idle."""
    if (parts - 1) * cdiv(steps, parts) >= steps:
        raise InvalidConfig(
            f"split_k={parts} leaves a part with none of the {steps} K steps. Try a smaller one."
        )
    if parts > 1 and 4 * parts * problem.batch * problem.m * problem.n > MAX_SCRATCH_BYTES:
        raise InvalidConfig(f"split_k={parts} needs over 256 MiB of scratch. Try a smaller one.")


def useful_splits(tiles: int, steps: int, target: Target) -> list[int]:
    """1, and those that bring too few `tiles` close to one or two for each SM."""
    wanted = {min(waves * target.sm_count // tiles, steps // 2, SPLITS[-1]) for waves in (1, 2)}
    return sorted({1} | {cdiv(steps, cdiv(steps, parts)) for parts in wanted if parts > 1})


def partials_for(problem: Matmul, parts: int) -> View:
    """Scratch with the axes (part, batch, row, column)."""
    return View.padded("partials", "fp32", (parts, problem.batch, problem.m, problem.n))


def reduction(problem: Matmul, target: Target, operands: Operands, partials: View) -> Launch:
    parts = next_power_of_two(partials.shape[0])
    width = min(max(4096 // parts, 32), 512, next_power_of_two(problem.n))
    spec = Spec(parts, width, cdiv(problem.n, width), target.starts_kernels_early)
    args = (
        strided(partials, (parts, 1, 1, width)),
        strided(operands["out"], (1, 1, width)),
        epilogue_for(operands, problem.act, 1, width),
        Size(problem.m),
        spec,
    )
    programs = problem.batch * problem.m * spec.column_tiles
    return Launch(sum_partials, programs, args, warps=4, early=spec.early)
