"""A comparison of two runs, for the terminal. Real changes stand apart from noise."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from tuner.bench.compare import Change
from tuner.reports.bench import VERDICT_STYLES
from tuner.reports.figures import ESTIMATE_NOTE
from tuner.reports.results import time_cell
from tuner.reports.terminal import Row, Table, plain


def change_tables(changes: Sequence[Change]) -> Iterator[RenderableType]:
    groups = defaultdict(list)
    for change in sorted(changes, key=lambda x: x.verdict not in VERDICT_STYLES):
        groups[change.verdict, change.target, change.basis].append(_row(change))
    for (verdict, target, basis), rows in groups.items():
        headers = ["problem", "old µs", "new µs", *["change"] * (basis == "measured")]
        yield from (Table(f"{verdict.capitalize()} on {target}, {basis}", headers, rows), "")
    if any(change.basis == "estimated" for change in changes):
        yield plain(ESTIMATE_NOTE, "yellow")
    counts = Counter(change.verdict for change in changes)
    total = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
    yield plain(f"{total}.", "bold red" if counts["slower"] else "bold")


def _row(change: Change) -> Row:
    figures = [time_cell(x, change.basis) for x in (change.old_us, change.new_us)]
    if change.speedup:
        style = VERDICT_STYLES.get(change.verdict, "dim")
        figures.append(plain(f"{1 / change.speedup - 1:+.1%}", style))
    configs = {"old": change.old_config, "new": change.new_config}
    differing = configs if change.old_config != change.new_config else {}
    details = [plain(f"{when} ", "dim") + plain(x, "cyan") for when, x in differing.items() if x]
    return Row(change.problem, figures, details)
