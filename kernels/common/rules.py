"""Validity rules and shrinking that several families share."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from tuner.kernels import notation
from tuner.kernels.dtypes import FP8
from tuner.kernels.errors import InvalidConfig, Unavailable
from tuner.kernels.integers import is_power_of_two
from tuner.kernels.matmul import Matmul
from tuner.kernels.notation import Value
from tuner.kernels.problem import TensorProblem
from tuner.kernels.target import Target


def check_choices(pinned: Mapping[str, Any], choices: Mapping[str, Collection[Value]]) -> None:
    for key in sorted(pinned.keys() & choices.keys()):
        notation.expect(key, pinned[key], choices[key], InvalidConfig)


def check_block(pinned: Mapping[str, Any], axes: str, least: int, most: int) -> None:
    """`axes` names the block's sizes, as in MxNxK."""
    block = pinned.get("block")
    if block is None:
        return
    sized = all(is_power_of_two(size) and least <= size <= most for size in block)
    if len(block) != len(axes.split("x")) or not sized:
        raise InvalidConfig(
            f"block must be {axes} in powers of two from {least} to {most}, "
            f"not {notation.show(block)}."
        )


def check_dtype(problem: TensorProblem, target: Target) -> None:
    if problem.dtype in FP8 and target.capability < 89:
        raise Unavailable(f"fp8 needs an NVIDIA GPU from sm_89 up, and {target} is {target.arch}.")


def check_shared(needed: int, target: Target) -> None:
    if needed > target.shared_bytes:
        raise Unavailable(
            f"this config needs {needed} bytes of shared memory, and {target} has "
            f"{target.shared_bytes}. Try fewer stages or a smaller block."
        )


def check_grid(programs: int) -> None:
    if programs >= 2**31 - 2**16:
        raise InvalidConfig("this config makes more than 2^31 tiles. Try a larger block.")


def shrink(size: int, step: int, steps: int) -> int:
    """At most `steps` whole steps, and the same remainder and alignment as `size`."""
    period = max(step, 16)
    return min(size, -(-steps * step // period) * period + size % period)


def shrink_matmul(problem: Matmul, m: int, n: int, k: int, k_steps: int) -> Matmul:
    return replace(
        problem,
        m=shrink(problem.m, m, 2),
        n=shrink(problem.n, n, 2),
        k=shrink(problem.k, k, k_steps),
        batch=min(problem.batch, 2),
    )
