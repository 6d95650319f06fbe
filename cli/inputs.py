"""From the shared options to what they name."""

from typing import TYPE_CHECKING

from tuner.cli import output
from tuner.db.errors import StoreMissing
from tuner.kernels.errors import BadInput
from tuner.workloads import Workload, read_workload

if TYPE_CHECKING:
    from tuner.db.store import Store


def workload(
    problems: list[str] | None, suites: list[str] | None, tokens: str | None, dtype: str | None
) -> Workload:
    """Has at least one problem. The rows that were skipped are named on stderr."""
    if not problems and not suites:
        raise BadInput("name a problem, such as 16x4096x4096, a workload file or a --suite.")
    found = read_workload(problems or (), suites=suites or (), tokens=tokens, dtype=dtype)
    if not found.counts:
        raise BadInput(found.skipped_summary or "the workload has no problems.")
    if found.skipped:
        output.note(found.skipped_summary, "yellow")
    return found


def existing_store(db: str | None) -> "Store | None":
    """For reading. It is no error that nothing has been stored yet."""
    from tuner.db.store import Store

    try:
        return Store(db, read_only=True)
    except StoreMissing:
        return None
