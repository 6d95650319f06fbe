from collections.abc import Iterator, Sequence
from pathlib import Path

from tuner.kernels.errors import BadInput
from tuner.workloads import listing
from tuner.workloads.workload import Row


def read_path(path: Path, dtype: str | None, tokens: Sequence[int]) -> Iterator[Row]:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as lines:
            yield from listing.read(lines, dtype)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}.") from None
