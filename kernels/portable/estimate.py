"""The modelled time of a `portable` config."""

from typing import TYPE_CHECKING

from tuner.kernels.config import Resources
from tuner.kernels.dtypes import DTYPES
from tuner.kernels.integers import cdiv
from tuner.kernels.matmul import Matmul
from tuner.kernels.target import Target

if TYPE_CHECKING:
    from tuner.kernels.portable.config import Portable


def estimate_us(
    config: "Portable", problem: Matmul, target: Target, compiled: Resources | None
) -> float:
    m, n, k = config.block
    waves = cdiv(config.tiles(problem), target.sm_count)
    multiply = 2 * m * n * k / (0.7e6 * target.peak_tflops(problem.dtype) / target.sm_count)
    load = (m + n) * k * DTYPES[problem.dtype].size / 50e3
    step = max(multiply, load, 0.6 / config.stages)
    return 3 + max(waves * (cdiv(problem.k, k) * step + 1), 1.2 * target.roofline_us(problem))
