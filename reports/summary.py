"""The closing lines of a sweep."""

from collections.abc import Iterator

from rich.text import Text

from tuner.db.records import Basis
from tuner.reports.figures import ESTIMATE_MARK, counted, span, times
from tuner.reports.terminal import plain
from tuner.sweep import Summary


def summary_lines(summary: Summary, basis: Basis) -> Iterator[Text]:
    totals = summary.totals
    if totals.problems:
        before, after = span(totals.before_us), span(totals.after_us)
        scope = f"{counted(totals.problems, 'problem')} and {counted(totals.calls, 'call')}"
        yield plain(f"Total time of {scope}, {basis}", "bold")
        if basis == "measured":
            gain = times(totals.before_us / totals.after_us)
            yield plain(f"  before {before} with torch, after {after}: {gain}")
        else:
            first = f"{ESTIMATE_MARK}{before} with the first config tried"
            yield plain(f"  before {first}, after {ESTIMATE_MARK}{after}")
    skipped = f" Skipped {counted(len(summary.skipped), 'problem')}." * bool(summary.skipped)
    work = f"{counted(summary.new_trials, 'new trial')} in {span(1e6 * summary.seconds)}"
    yield plain(f"{work}.{skipped}", "dim")
