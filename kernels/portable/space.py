"""The `portable` configs that are worth a trial."""

import itertools
from collections.abc import Iterator
from typing import Any

from tuner.kernels.config import Partial
from tuner.kernels.integers import block_sizes
from tuner.kernels.matmul import Matmul


def candidates(problem: Matmul, only: Partial) -> Iterator[dict[str, Any]]:
    blocks = itertools.product(
        block_sizes(problem.m, 16, 128)[-3:],
        block_sizes(problem.n, 32, 256),
        block_sizes(problem.k, 16 if problem.dtype == "fp32" else 32, 128),
    )
    for block in only.choices("block", blocks):
        for stages, warps, order in itertools.product(
            only.choices("stages", (2, 3, 4)),
            only.choices("warps", (4, 8) if block[0] * block[1] >= 128 * 64 else (4,)),
            only.choices("order", ("grouped",)),
        ):
            yield {"block": block, "stages": stages, "warps": warps, "order": order}
