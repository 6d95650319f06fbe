"""The doctor's findings, for the terminal."""

from collections.abc import Iterable

from rich.table import Column, Table
from rich.text import Text

from tuner.doctor import Finding
from tuner.reports.terminal import plain

STYLES = {"ok": "green", "warning": "yellow", "error": "bold red"}


def findings_table(findings: Iterable[Finding]) -> Table:
    columns = Column(no_wrap=True), Column(no_wrap=True, style="bold"), Column(overflow="fold")
    table = Table.grid(*columns, padding=(0, 2))
    for x in findings:
        lines = [plain(x.found), plain(x.advice, "dim")] if x.advice else [plain(x.found)]
        table.add_row(plain(x.status, STYLES[x.status]), x.name, Text("\n").join(lines))
    return table
