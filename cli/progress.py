"""How far a command has come, on stderr: a live bar on a terminal, and plain lines elsewhere."""

from typing import Self

from rich.console import Group
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from tuner.cli import output
from tuner.reports.terminal import plain


class Meter:
    def __init__(self, total: int, unit: str) -> None:
        self._console = output.console(stderr=True)
        columns = BarColumn(), MofNCompleteColumn(), TextColumn(unit), TimeElapsedColumn()
        self._bar = Progress(*columns, console=self._console)
        self._task = self._bar.add_task(unit, total=total)
        self._live = Live(self._bar, console=self._console, transient=True, redirect_stdout=False)
        self._total, self.done = total, 0

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._live.stop()

    def status(self, *lines: str) -> None:
        """What is going on now. Shown on a terminal only."""
        self._live.update(Group(self._bar, *(plain(line, "dim") for line in lines)))

    def log(self, message: str) -> None:
        """A milestone. Shown only where there is no terminal to show the status."""
        if not self._live.is_started:
            output.note(f"[{self.done}/{self._total}] {message}")

    def advance(self) -> None:
        self.done += 1
        self._bar.update(self._task, completed=self.done)
