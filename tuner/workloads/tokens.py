"""Linear layers at other numbers of tokens."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tuner.kernels.errors import BadInput
from tuner.kernels.matmul import Matmul
from tuner.kernels.problem import MAX_SIZE, TensorProblem
from tuner.workloads.workload import Row

_ITEM = re.compile(r"\s*([0-9]{1,18})\s*(?:\.\.\s*([0-9]{1,18})\s*)?")


def parse_tokens(tokens: str | int | Iterable[int]) -> list[int]:
    """`1,16` as it stands, and `1..256` as the powers of two in that range."""
    items = tokens.split(",") if isinstance(tokens, str) else tokens
    values = [
        value
        for item in (items if isinstance(items, Iterable) else [items])
        for value in _values(str(item))
    ]
    return list(dict.fromkeys(values))


def _values(item: str) -> list[int]:
    if not (match := _ITEM.fullmatch(item)):
        raise BadInput(f"tokens must look like 1,16 or 1..256, not {item!r}.")
    low, high = int(match[1]), int(match[2] or match[1])
    if not 1 <= low <= high <= MAX_SIZE:
        raise BadInput(f"tokens must be from 1 to {MAX_SIZE}, the smaller first, not {item!r}.")
    if not match[2]:
        return [low]
    if powers := [2**i for i in range(high.bit_length()) if 2**i >= low]:
        return powers
    raise BadInput(f"tokens {item!r} holds no power of two. List the values, as in {low},{high}.")


def is_linear_layer(problem: TensorProblem) -> bool:
    """Rows of activations times one matrix: not attention's batches, nor a weight gradient."""
    return isinstance(problem, Matmul) and problem.batch == 1 and problem.layout[0] == "n"


def repeated(counts: Mapping[TensorProblem, int], tokens: Sequence[int]) -> Iterator[Row]:
    """The problems as they are, then each linear layer at those of `tokens` that it lacks."""
    yield from counts.items()
    if not tokens:
        return
    # A layer seen at several M is still one layer, so its counts don't add.
    layers: dict[TensorProblem, int] = {}
    for problem in filter(is_linear_layer, counts):
        layer = problem.with_rows(1)
        layers[layer] = max(layers.get(layer, 0), counts[problem])
    for rows in tokens:
        for layer, count in layers.items():
            if (problem := layer.with_rows(rows)) not in counts:
                yield problem, count
