"""The `gemv` configs that are worth a trial."""

import itertools
from collections.abc import Iterator
from typing import Any

from tuner.kernels.common.split_k import useful_splits
from tuner.kernels.config import Partial
from tuner.kernels.dtypes import DTYPES
from tuner.kernels.integers import block_sizes, cdiv
from tuner.kernels.matmul import Matmul
from tuner.kernels.target import Target
from tuner.kernels.view import VECTOR_BYTES


def candidates(problem: Matmul, target: Target, only: Partial) -> Iterator[dict[str, Any]]:
    vector = VECTOR_BYTES // DTYPES[problem.dtype].size
    if problem.layout[1] == "t":
        axes = block_sizes(problem.n, 2, 16), block_sizes(problem.k, 32 * vector, 512 * vector)
    else:
        axes = (
            block_sizes(problem.n, 4 * vector, 32 * vector),
            block_sizes(problem.k, 8 * vector, 512),
        )
    for n, k in only.choices("block", itertools.product(*axes)):
        tiles = problem.batch * cdiv(problem.n, n)
        for warps, parts in itertools.product(
            only.choices("warps", (1, 2, 4, 8)),
            only.choices("split_k", useful_splits(tiles, cdiv(problem.k, k), target)),
        ):
            yield {"block": (n, k), "warps": warps, "split_k": parts}
