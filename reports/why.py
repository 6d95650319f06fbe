"""Why a winner won, for the terminal."""

import textwrap
from collections.abc import Iterable, Iterator

from rich.console import RenderableType
from rich.text import Text

from tuner.reports.evidence import Evidence, Family
from tuner.reports.figures import counted
from tuner.reports.results import result_tables, time_cell
from tuner.reports.terminal import Row, Table, plain

FIGURES = ("µs", "behind")
VALUES_SHOWN = 8
DETAIL_LENGTH = 220


def why_tables(cases: Iterable[Evidence]) -> Iterator[RenderableType]:
    for index, evidence in enumerate(cases):
        if index:
            yield from ("", "")
        yield from result_tables([evidence.result], reasons=True)
        tables = [_axes(evidence, family) for family in evidence.families]
        for table in *tables, _runners_up(evidence), _failures(evidence), _records(evidence):
            if table.rows:
                yield from ("", table)


def _axes(evidence: Evidence, family: Family) -> Table:
    rows = []
    for axis in family.axes:
        values = list(family.best_by(axis).items())
        for (value,), best in values[:VALUES_SHOWN]:
            figures = [*_figures(evidence, best.time_us), str(best.trials)]
            leads = best.time_us == family.timed[0].time_us
            rows.append(Row(plain(f"{axis}={value}", "cyan" if leads else ""), figures))
        if slower := len(values[VALUES_SHOWN:]):
            rows.append(Row(plain(f"and {counted(slower, 'slower value')}", "dim")))
    return Table(f"Best time for each value in {family.name}", ["value", *FIGURES, "trials"], rows)


def _runners_up(evidence: Evidence) -> Table:
    rows = [Row(x.config, _figures(evidence, x.time_us)) for x in evidence.runners_up]
    return Table("Runners-up", ["config", *FIGURES], rows)


def _failures(evidence: Evidence) -> Table:
    rows = [
        Row(
            plain(cause, "red"),
            [str(len(trials))],
            [trials[0].config, plain(textwrap.shorten(trials[0].detail, DETAIL_LENGTH), "dim")],
        )
        for cause, trials in evidence.failures.items()
    ]
    return Table("Failures", ["cause and first example", "trials"], rows)


def _records(evidence: Evidence) -> Table:
    rows = [
        Row(x.config, [str(x.number), *_figures(evidence, x.time_us)]) for x in evidence.records
    ]
    return Table("Best so far", ["config", "trial", *FIGURES], rows)


def _figures(evidence: Evidence, time_us: float) -> list[str | Text]:
    behind = evidence.behind(time_us)
    return [time_cell(time_us, evidence.result.basis), f"+{behind:.1%}" if behind else "best"]
