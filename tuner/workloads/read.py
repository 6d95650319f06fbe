"""From a command line's arguments, or a caller's list, to one workload."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import TypeAlias

from tuner.kernels import notation
from tuner.kernels.dtypes import DTYPES, canonical_dtype
from tuner.kernels.errors import BadInput
from tuner.kernels.problem import TensorProblem
from tuner.workloads import listing
from tuner.workloads.files import read_path
from tuner.workloads.suite import read_suite, suite_names
from tuner.workloads.tokens import parse_tokens, repeated
from tuner.workloads.workload import Row, Workload, counted

Source: TypeAlias = str | os.PathLike[str] | TensorProblem
Sources: TypeAlias = Source | Iterable[Source] | Mapping[TensorProblem, int]

_LIKE_A_PATH = re.compile(r"[/\\]|^[^=]*\.[a-z]\w*$", re.I)
_LIKE_A_PROBLEM = re.compile(r"[:=]|^[\s-]*\d")


def read_workload(
    arguments: Sources = (),
    *,
    suites: Iterable[str] = (),
    tokens: str | int | Iterable[int] | None = None,
    dtype: str | None = None,
) -> Workload:
    """The distinct problems in any mix of problems, files, models and built-in suites.

    A mapping gives call counts. `tokens` repeats each linear layer at those values of M.
    `dtype` is for the problems that state none.
    """
    rows = [] if tokens is None else parse_tokens(tokens)
    if dtype is not None:
        dtype = canonical_dtype(dtype)
        notation.expect("dtype", dtype, DTYPES, BadInput)
    groups = [read_suite(name) for name in suites]
    from_suites = ((problem, 1) for suite in groups for problem in suite)
    found = Workload.of(chain(_read_all(arguments, dtype, rows), from_suites))
    return Workload(
        Workload.of(repeated(found.counts, rows)).counts,
        found.skipped,
        {problem: group for suite in groups for problem, group in suite.items()},
    )


def _read_all(sources: Sources, dtype: str | None, tokens: Sequence[int]) -> Iterator[Row]:
    if isinstance(sources, Mapping):
        for source, calls in sources.items():
            for entry, count in _read(source, dtype, tokens):
                yield counted(entry, count * calls)
    elif isinstance(sources, Iterable) and not isinstance(sources, str):
        for source in sources:
            yield from _read(source, dtype, tokens)
    else:
        yield from _read(sources, dtype, tokens)


def _read(source: Source, dtype: str | None, tokens: Sequence[int]) -> Iterable[Row]:
    if isinstance(source, TensorProblem):
        return [(source, 1)]
    if isinstance(source, os.PathLike):
        return read_path(Path(source), dtype, tokens)
    if not isinstance(source, str):
        raise BadInput(f"expected a problem or a file's path, not {source!r:.60}.")
    if source.lower().startswith("hf:"):
        from tuner.workloads.huggingface import download_config  # It imports torch.

        return read_path(download_config(source[3:].strip()), dtype, tokens)
    path = os.path.expanduser(source)
    if os.path.exists(path) or _LIKE_A_PATH.search(source):
        return read_path(Path(path), dtype, tokens)
    if _LIKE_A_PROBLEM.search(source):
        text, count = listing.split_count(source.strip())
        return [counted(listing.parse_with_dtype(text, dtype), count)]
    if source in suite_names():
        raise BadInput(f"there is no file {source!r}. For the built-in list, use --suite {source}.")
    raise BadInput(f"{source!r:.60} is neither a file nor a problem, such as 16x4096x4096.")
